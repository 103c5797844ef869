// Every text reaches the page through `put`, as a text node, with what is invisible spelled out.

const INVISIBLE = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

const visible = (text) => String(text).replace(INVISIBLE, (letter) => `\\u{${letter.codePointAt(0).toString(16)}}`);

export function put(node, ...children) {
  const given = children.flat(Infinity).filter((child) => child || child === 0);
  node.replaceChildren(...given.map((child) => (child instanceof Node ? child : visible(child))));
  return node;
}

/** `h("p.quiet", {title: "..."}, "text", node)`. The properties may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (rest[0]?.constructor === Object) Object.assign(node, rest.shift());
  if (node.title) node.title = visible(node.title);
  return put(node, rest);
}

export const number = (value) => value.toLocaleString("en-US", { maximumFractionDigits: value < 1 ? 3 : 2 });
export const count = (size, noun) => `${number(size)} ${noun}${size === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const moment = (time) => `${time.slice(0, 16).replace("T", " ")} UTC`;

/** A name that an agent chose. Right-to-left letters in it cannot reorder the words around it. */
export const name = (text) => h("bdi.name", text);
export const badge = (text, tone) => h(`span.badge.${tone}`, text);
export const notice = (tone, ...children) => h(`div.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" }, children);
export const button = (label, onclick, style = "plain") => h(`button.${style}`, { type: "button", onclick }, label);
export const field = (label, input) => h("label.field", h("span", label), input);

export function form(onsubmit, ...children) {
  const node = h("form", children);
  node.onsubmit = (event) => {
    event.preventDefault();
    onsubmit();
  };
  return node;
}

/** Resolves to the operator's reason, or to null if they back out. */
export function confirm(question, verb, ...details) {
  return new Promise((resolve) => {
    const why = h("input", { maxLength: 1000, autocomplete: "off" });
    const cancel = button("Cancel", () => dialog.close());
    cancel.autofocus = true;
    const answers = h("div.buttons", cancel, h("button.primary", verb));
    const body = form(() => dialog.close("yes"), h("h2", question), details, field("Reason, kept with the decision", why), answers);
    const dialog = h("dialog", { ariaLabel: verb }, body);
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes" ? why.value : null);
    };
    document.body.append(dialog);
    dialog.showModal();
  });
}
