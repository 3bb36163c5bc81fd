// The page: it draws the screen that the address names, and draws it afresh when the address changes.
//
// Text from the store or the address reaches the document only as text nodes (dom.js), a chart only
// escaped (chart.js), and SQL only as a literal (sql.js). Every figure is computed by the server.

import { link, screen } from "./address.js";
import { isLoginError, query } from "./api.js";
import { consoleScreen } from "./console/screen.js";
import { failure, h } from "./dom.js";
import { account, loginScreen } from "./login.js";
import { metricsScreen } from "./metrics/screen.js";
import { reportScreen } from "./report/screen.js";

/** @type {{name: string, title: string, draw: (signal: AbortSignal, role: string) => Promise<HTMLElement>}[]} */
const SCREENS = [
  { name: "report", title: "Report", draw: reportScreen },
  { name: "metrics", title: "Metrics", draw: metricsScreen },
  { name: "console", title: "Console", draw: consoleScreen },
];

const [header, main] = [document.getElementsByTagName("header")[0], document.getElementsByTagName("main")[0]];
const brand = h("span.brand", {}, h("img", { src: "page/icon.svg", alt: "" }), "skein");

/** Stops the queries of the screen that is shown. */
let shown = new AbortController();

async function draw() {
  shown.abort();
  const { signal } = (shown = new AbortController());
  const current = SCREENS.find(({ name }) => name === screen()) ?? SCREENS[0];
  const [focused, wasInMain] = [document.activeElement?.id, main.contains(document.activeElement)];
  const tab = (/** @type {typeof current} */ own) =>
    h("a", { id: own.name, href: link(own.name), ariaCurrent: own === current ? "page" : null }, own.title);
  document.title = `${current.title} · skein`;
  main.ariaBusy = "true";
  let content;
  try {
    const role = String((await query("SELECT current_user", { signal })).rows[0][0]);
    header.replaceChildren(brand, h("nav", {}, ...SCREENS.map(tab)), account(role, draw));
    content = await current.draw(signal, role);
  } catch (error) {
    if (isLoginError(error) || !header.hasChildNodes()) header.replaceChildren(brand);
    const retry = h("button", { onclick: draw }, "Try again");
    content = isLoginError(error) ? loginScreen(error, draw) : h("div.card.notice", {}, failure(error), retry);
  }
  if (signal.aborted) return;
  main.replaceChildren(content);
  main.ariaBusy = "false";
  const target = content.querySelector("[autofocus]") ?? document.getElementById(focused ?? "");
  if (target instanceof HTMLElement) target.focus();
  else if (wasInMain) {
    // What was clicked is gone, and what it changed is shown at the top.
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

addEventListener("hashchange", draw);
draw();
