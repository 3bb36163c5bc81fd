// Sends page views, and the events of skein.track(name, properties). It stores nothing in the browser.
(() => {
  const script = /** @type {HTMLScriptElement} */ (document.currentScript);
  const endpoint = new URL("v1/batch", script.src);
  /** @type {object[]} */
  const queue = [];
  let sending = false;
  let failures = 0;
  let shown = "";
  let referrer = document.referrer.split(/[?#]/)[0];

  // One request at a time keeps the order. The server's clock times what gets through at once.
  async function flush(isLeaving = false) {
    if (!queue.length || (sending && !isLeaving)) return;
    sending = true;
    const calls = queue.splice(0, 50);
    const batch = failures ? calls : calls.map((call) => ({ ...call, originalTimestamp: undefined }));
    const body = JSON.stringify({ writeKey: script.dataset.key, sentAt: new Date(), batch });
    const request = fetch(endpoint, { method: "POST", body, keepalive: true, credentials: "omit" });
    const status = await request.then((response) => response.status, () => 503);
    failures = (status === 429 || status >= 500) && failures < 8 ? failures + 1 : 0;
    if (failures) {
      queue.unshift(...calls);
      await new Promise((resume) => setTimeout(resume, 250 * 2 ** failures));
    }
    sending = false;
    flush();
  }

  /** @param {object} call */
  function send(call) {
    // Of a query only the campaign is kept, since the rest may be private.
    const url = new URL(location.pathname, location.href);
    new URLSearchParams(location.search).forEach((value, name) => {
      if (/^(utm_|ref$)/.test(name)) url.searchParams.append(name, value);
    });
    const messageId = crypto.getRandomValues(new Uint32Array(4)).join("-");
    const context = { page: { path: shown, url, referrer } };
    queue.push({ ...call, messageId, context, originalTimestamp: new Date() });
    flush();
  }

  function view() {
    const path = location.pathname + (/^#!?\//.test(location.hash) ? location.hash.split("?")[0] : "");
    if (path === shown) return;
    if (shown) referrer = "";
    shown = path;
    send({ type: "page" });
  }

  for (const name of /** @type {const} */ (["pushState", "replaceState"])) {
    const navigate = history[name];
    history[name] = (...state) => {
      navigate.apply(history, state);
      view();
    };
  }
  addEventListener("popstate", view);
  addEventListener("pagehide", () => flush(true));
  addEventListener("pageshow", (event) => {
    if (!event.persisted) return;
    shown = referrer = "";
    view();
  });
  /** @type {(event: string, properties?: object) => void} */
  const track = (event, properties) => send({ type: "track", event, properties });
  Object.assign(window, { skein: { track } });
  if ("prerendering" in document && document.prerendering) {
    document.addEventListener("prerenderingchange", view);
  } else {
    view();
  }
})();
