-- These functions build a value of any size in one step, which DuckDB neither counts against its
-- memory limit nor interrupts. Macros of the same names come first in the search path and check the size:
-- up to 4 bytes a character, and 64 for an element of a list.

CREATE MACRO repeat(value, times) AS
    CASE WHEN spanbook_fits(len(value)::DOUBLE * times * if(typeof(value) LIKE '%]', 64, 4)) THEN system.main.repeat(value, times) END;

CREATE MACRO lpad(text, size, fill) AS
    CASE WHEN spanbook_fits(size::DOUBLE * 4) THEN system.main.lpad(text, size, fill) END;

CREATE MACRO rpad(text, size, fill) AS
    CASE WHEN spanbook_fits(size::DOUBLE * 4) THEN system.main.rpad(text, size, fill) END;

CREATE MACRO list_resize
    (list, size) AS CASE WHEN spanbook_fits(size::DOUBLE * 64) THEN system.main.list_resize(list, size) END,
    (list, size, fill) AS CASE WHEN spanbook_fits(size::DOUBLE * 64) THEN system.main.list_resize(list, size, fill) END;

CREATE MACRO array_resize(list, size) AS list_resize(list, size), (list, size, fill) AS list_resize(list, size, fill);

CREATE MACRO spanbook_steps
    (start, stop, step INTERVAL) AS (epoch(stop) - epoch(start)) / epoch(step),
    (start, stop, step) AS (stop::DOUBLE - start::DOUBLE) / step;

CREATE MACRO range
    (stop) AS range(0, stop, 1),
    (start, stop) AS range(start, stop, 1),
    (start, stop, step) AS CASE WHEN spanbook_fits(spanbook_steps(start, stop, step) * 64)
        THEN system.main.range(start, stop, step) END;

CREATE MACRO generate_series
    (stop) AS generate_series(0, stop, 1),
    (start, stop) AS generate_series(start, stop, 1),
    (start, stop, step) AS CASE WHEN spanbook_fits(spanbook_steps(start, stop, step) * 64)
        THEN system.main.generate_series(start, stop, step) END;
