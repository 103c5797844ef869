// A list that the server filters and pages, so that the page holds a few rows however many there are.

import { get } from "./api.js";
import { button, h, notice, number, put, sentence } from "./dom.js";

/** `draw` makes the content from a page's rows. `refresh` redraws only what has changed, and keeps the focus. */
export function paged(title, path, draw, empty) {
  let query = { text: "", page: 0 };
  let drawn, asked = 0, typing;
  const [body, total, range, scope] = [h("div"), h("span.total"), h("span.quiet"), h("span")];
  const search = h("input", { type: "search", placeholder: "Filter", ariaLabel: `Filter ${title}`, hidden: true });
  const previous = button("Previous", () => show({ ...query, page: query.page - 1 }));
  const next = button("Next", () => show({ ...query, page: query.page + 1 }));
  const pager = h("div.pager", { hidden: true }, range, previous, next);
  search.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => show({ ...query, text: search.value, page: 0 }), 150);
  };

  async function refresh() {
    const turn = ++asked;
    const page = await get(path, query);
    const text = JSON.stringify(page);
    if (turn !== asked || text === drawn) return page;
    drawn = text;
    query.page = page.start / page.size;
    const focused = body.contains(document.activeElement) && document.activeElement.value;
    put(body, page.rows.length ? draw(page.rows) : h("p.empty", query.text ? "Nothing matches." : empty));
    [...body.querySelectorAll("button")].find((one) => one.value === focused)?.focus();
    put(total, number(page.total));
    put(range, `${number(page.start + 1)}–${number(page.start + page.rows.length)} of ${number(page.total)}`);
    pager.hidden = page.total <= page.size;
    search.hidden &&= pager.hidden;
    previous.disabled = page.start === 0;
    next.disabled = page.start + page.size >= page.total;
    return page;
  }

  function show(wanted = query) {
    query = wanted;
    return refresh().catch((error) => {
      drawn = null;
      put(body, notice("bad", sentence(error.message)));
    });
  }

  function narrow(label, more) {
    search.value = "";
    put(scope, label && button(`Only ${label} ✕`, () => narrow(), "chip"));
    return show({ text: "", page: 0, ...more });
  }

  const node = h("section", { ariaLabel: title }, h("div.heading", h("h2", title, total), scope, search), body, pager);
  return { node, refresh, show, narrow };
}
