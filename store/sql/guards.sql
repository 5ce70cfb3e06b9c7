-- These functions build a value of any size in one step, which DuckDB neither counts against its
-- memory limit nor interrupts. Macros of the same names come first in the search path and check the
-- size: up to 4 bytes a character, and 64 for an element of a list. spanbook_fits gives 1 or fails,
-- and is part of an argument because the optimiser would compute a branch of a CASE ahead of its test.

CREATE MACRO repeat(value, times) AS
    system.main.repeat(value, times * spanbook_fits(len(value)::DOUBLE * times * if(typeof(value) LIKE '%]', 64, 4)));

CREATE MACRO lpad(text, size, fill) AS system.main.lpad(text, size * spanbook_fits(size::DOUBLE * 4), fill);

CREATE MACRO rpad(text, size, fill) AS system.main.rpad(text, size * spanbook_fits(size::DOUBLE * 4), fill);

CREATE MACRO list_resize
    (list, size) AS system.main.list_resize(list, size * spanbook_fits(size::DOUBLE * 64)),
    (list, size, fill) AS system.main.list_resize(list, size * spanbook_fits(size::DOUBLE * 64), fill);

CREATE MACRO array_resize(list, size) AS list_resize(list, size), (list, size, fill) AS list_resize(list, size, fill);

CREATE MACRO spanbook_step
    (start, stop, step INTERVAL) AS step * spanbook_fits((epoch(stop) - epoch(start)) / epoch(step) * 64),
    (start, stop, step) AS step * spanbook_fits((stop::DOUBLE - start::DOUBLE) / step * 64);

CREATE MACRO range
    (stop) AS range(0, stop, 1),
    (start, stop) AS range(start, stop, 1),
    (start, stop, step) AS system.main.range(start, stop, spanbook_step(start, stop, step));

CREATE MACRO generate_series
    (stop) AS generate_series(0, stop, 1),
    (start, stop) AS generate_series(start, stop, 1),
    (start, stop, step) AS system.main.generate_series(start, stop, spanbook_step(start, stop, step));
