// What the pages write: feedback and the state of a problem. Only spanbook's own pages may send either.

import assert from "node:assert/strict";
import { test } from "node:test";
import { follow, signIn, site, visitEmpty } from "./shared.js";
import { exchange, hexId, modelCall, span, token, toolCall } from "./support.js";

const trace = hexId(1, 32);
const [WRITER, READER] = ["a-writer-secret-long-enough", "a-reader-secret-long-enough"];
const config = token(WRITER, ["ingest", "read", "annotate"]) + token(READER, ["read"]);
const failure = (fields) =>
  span({
    id: 1,
    name: "pay",
    attributes: toolCall("pay"),
    status: { code: 2, message: "declined" },
    ...fields,
  });

async function judge(page, place, thumb, comment) {
  await place.getByLabel("Comment").fill(comment);
  await follow(page, place.getByRole("button", { name: thumb }));
}

/** Stores a trace that failed, and returns the path of its problem. */
async function sendFailure(page) {
  const headers = { authorization: `Bearer ${WRITER}` };
  const data = { resourceSpans: [{ scopeSpans: [{ spans: [failure()] }] }] };
  assert.ok((await page.request.post("/v1/traces", { headers, data })).ok());
  const reply = await page.request.post("/api/v1/sql", {
    headers,
    data: { query: "SELECT problem_id FROM problems" },
  });
  return `/problems/${(await reply.json()).rows[0][0]}`;
}

test("thumbs with a comment are kept for a trace, and for the turn that they judge", () =>
  visitEmpty(async (page, server) => {
    const turn = (trace, question) =>
      span({
        trace,
        id: 1,
        name: question,
        start: trace * 1000,
        attributes: modelCall("gpt-4o", { "gen_ai.conversation.id": "chat", ...exchange(question, "Yes.") }),
      });
    await server.send([turn(1, "Is it open?"), turn(2, "Is it far?")]);
    await page.goto(`/traces/${trace}`);
    await judge(page, page, "Thumbs up", "Short & <u>right</u>");
    assert.match(await page.getByLabel("Diagnosis").innerText(), /thumbs up Short & <u>right<\/u>/);

    await page.goto("/conversations/chat");
    await judge(page, page.locator("#turn-2"), "Thumbs down", "It is not far.");
    assert.equal(page.url(), `${server.url}/conversations/chat#turn-2`);
    assert.match(await page.locator("#turn-1 .score").innerText(), /^thumbs up Short/);
    assert.match(await page.locator("#turn-2 .score").innerText(), /^thumbs down It is not far/);
    await page.goto("/traces");
    assert.deepEqual(await page.locator("#results .thumb").allInnerTexts(), ["thumbs down", "thumbs up"]);
    assert.deepEqual(await server.row("SELECT list(explanation ORDER BY trace_id) FROM evaluations"), [
      ["Short & <u>right</u>", "It is not far."],
    ]);

    // The turns of this session have no span to which feedback could refer.
    await server.replay("sessions/claude-code-content");
    const [session] = await server.row(
      "SELECT conversation_id FROM conversations WHERE conversation_id <> 'chat'",
    );
    await page.goto(`/conversations/${session}`);
    await judge(page, page.locator("#turn-1"), "Thumbs down", "Too slow.");
    assert.match(await page.locator("#turn-1 .score").innerText(), /^thumbs down Too slow/);
    assert.equal(await page.locator(".score").count(), 1);
  }));

test("a problem is ignored, reopened and resolved, and is back when it occurs again", () =>
  visitEmpty(async (page, server) => {
    await server.send([failure()]);
    const attention = async () => {
      await page.goto("/");
      return page.getByLabel("Needs attention").innerText();
    };
    assert.match(await attention(), /New problem.*declined/is);
    await follow(page, page.getByRole("link", { name: /declined/ }));
    const problem = page.url();
    const press = async (name) => {
      await page.goto(problem);
      await follow(page, page.getByRole("button", { name }));
      return page.locator("h1 .badge").allInnerTexts();
    };
    assert.deepEqual(await press("Ignore"), ["ignored"]);
    assert.doesNotMatch(await attention(), /declined/);
    assert.deepEqual(await press("Reopen"), []);
    assert.deepEqual(await press("Resolve"), ["resolved"]);
    assert.doesNotMatch(await attention(), /declined/);
    for (const [state, count] of [
      ["open", 0],
      ["resolved", 1],
    ]) {
      await page.goto(`/problems?state=${state}`);
      assert.equal(await page.locator(".row-link").count(), count, state);
    }

    const now = `${Date.now()}000000`;
    await server.send([failure({ trace: 2, startTimeUnixNano: now, endTimeUnixNano: now })]);
    assert.match(await attention(), /Problem is back.*declined/is);
  }));

test("a token without the scope annotate cannot write", () =>
  visitEmpty(
    async (page) => {
      const problem = await sendFailure(page);
      await page.goto(problem);
      await signIn(page, READER);
      for (const [path, name] of [
        [problem, "Resolve"],
        [`/traces/${trace}`, "Thumbs up"],
      ]) {
        await page.goto(path);
        const button = page.getByRole("button", { name });
        assert.ok(await button.isDisabled());
        await button.evaluate((it) => it.removeAttribute("disabled"));
        await follow(page, button);
        assert.match(await page.getByRole("alert").innerText(), /annotate/);
      }
    },
    { config, statuses: [403] },
  ));

for (const [kind, tokens] of [
  ["without tokens", undefined],
  ["to which the viewer is signed in", config],
]) {
  test(`another site cannot post a form to a server ${kind}`, async (context) => {
    let markup;
    const other = await site(context, (_request, response) =>
      response.setHeader("content-type", "text/html").end(markup),
    );
    // Another port is the same site to a browser, and so gets the cookie. Another host name is not.
    const origins = [other.url, other.url.replace("127.0.0.1", "localhost")];
    await visitEmpty(
      async (page, server) => {
        const problem = await sendFailure(page);
        await page.goto(problem);
        if (tokens) await signIn(page, WRITER);
        const forms = [
          ["/feedback", { trace_id: trace, thumb: "down" }],
          [problem, { state: "ignored" }],
        ];
        for (const [origin, referrer] of [
          [origins[0], "origin"],
          [origins[0], "no-referrer"],
          [origins[1], "origin"],
        ]) {
          for (const [path, values] of forms) {
            const inputs = Object.entries({ ...values, back: "/" }).map(
              ([name, value]) => `<input name="${name}" value="${value}">`,
            );
            markup = `<meta name="referrer" content="${referrer}"><form method="post" action="${server.url}${path}">${inputs.join("")}<button>Send</button></form>`;
            await page.goto(origin);
            const [reply] = await Promise.all([
              page.waitForResponse(server.url + path),
              follow(page, page.getByRole("button")),
            ]);
            assert.equal(reply.status(), 403, `${path} from ${origin}, ${referrer}`);
          }
        }
        await page.goto(problem);
        await follow(page, page.getByRole("button", { name: "Ignore" }));
        assert.equal(await page.locator("h1 .badge").innerText(), "ignored");
        await page.goto(`/traces/${trace}`);
        await judge(page, page, "Thumbs up", "From its own page.");
        assert.deepEqual(await page.locator(".diagnosis .thumb").allInnerTexts(), ["thumbs up"]);
      },
      { config: tokens, origins, statuses: [403] },
    );
  });
}
