// Opens a page: a widget's own bundle, on stored traits in place of a kernel.

import { type Answer, StoredModel, type Traits } from "./model";
import { unpack } from "./parts";

const { body, head } = document;
const main = document.querySelector("main")!;

const dark = matchMedia("(prefers-color-scheme: dark)");
const followTheme = () => body.classList.toggle("dark", dark.matches);
dark.addEventListener("change", followTheme);
followTheme();

// A site that embeds a page asks for the widget alone, and learns how tall that is.
if (location.hash === "#framed") {
  body.classList.add("framed");
  new ResizeObserver(() => parent.postMessage({ sparsewidgetsHeight: main.offsetHeight }, "*")).observe(main);
}

const [first, ...others] = [...document.querySelectorAll('script[type="application/octet-stream"]')].map(
  (part) => part.textContent ?? "",
);
const { js, css, traits } = await unpack<{ js: string; css: string; traits: Traits }>(first);
const answers = await Promise.all(others.map(unpack<Answer>));
head.append(Object.assign(document.createElement("style"), { textContent: css }));
const widget = await import(URL.createObjectURL(new Blob([js], { type: "text/javascript" })));
widget.default.render({ model: new StoredModel(traits, answers), el: main });
