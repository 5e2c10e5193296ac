// Other widgets, shown below this one.

import { h } from "./dom";
import type { View } from "./view";

interface Child {
  el: HTMLElement;
  remove(): void;
}

interface Manager {
  get_model(id: string): Promise<unknown>;
  create_view(model: unknown, options: object): Promise<Child>;
}

/** Returns the function that says which widgets are to be there. `hint` is for hosts that cannot nest widgets. */
export function embedder(view: View, host: HTMLElement, hint: string): (ids: string[]) => void {
  // Outside this widget's own element, so that its styles do not reach the others.
  const place = h("div", { style: "display: grid; grid-template-columns: minmax(0, 1fr)" });
  host.append(place);
  const children = new Map<string, Promise<Child | null>>();
  const open = async (id: string) => {
    try {
      const manager = view.model.widget_manager as unknown as Manager;
      const model = await manager.get_model(id).catch(async () => {
        // It was made on a background thread, and this host dropped the news.
        await view.request("announce", { widget: id });
        return manager.get_model(id);
      });
      const child = await manager.create_view(model, {});
      child.el.style.marginTop = "8px";
      place.append(child.el);
      // It has its height only once it has painted.
      setTimeout(() => child.el.scrollIntoView({ block: "nearest", behavior: "smooth" }), 300);
      return child;
    } catch {
      view.complain(`This page cannot show one widget inside another. ${hint}`);
      return null;
    }
  };
  const update = (ids: string[]) => {
    for (const [id, child] of children) {
      if (ids.includes(id)) continue;
      child.then((each) => each?.remove());
      children.delete(id);
    }
    for (const id of ids) if (!children.has(id)) children.set(id, open(id));
  };
  view.onClose(() => update([]));
  return update;
}
