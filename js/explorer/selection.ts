// Changing which layers a recipe prunes and pins.

import type { Table } from "./figures";
import { changeOptions, type ExplorerView, type Pins, type SelectedLayer } from "./types";

/** Without a pin on one layer. A glob that pinned it gives way to exact pins for its other layers. */
export function unpinned(pins: Pins, layers: readonly SelectedLayer[], layer: SelectedLayer): Pins {
  const others = pins.filter(([name]) => name !== layer.name);
  if (layer.pin === null || !others.some(([name]) => /[*?[]/.test(name) || name === layer.pin)) return others;
  // Which globs match the layer is the kernel's knowledge, so all of them are spelt out.
  const values = new Map(pins);
  return layers.flatMap(({ name, pin }): Pins => {
    const value = values.get(name) ?? (pin === null ? undefined : values.get(pin));
    return name === layer.name || value === undefined ? [] : [[name, value]];
  });
}

const without = (names: string[], name: string) => names.filter((each) => each !== name);

/** Its pin goes too, since a pin on a dense layer is refused. `exclude` is for a layer that is pruned by default. */
export function leaveDense(view: ExplorerView, table: Table, name: string, { exclude }: { exclude: boolean }): void {
  const [options, layer] = [view.get("_options"), table.layers.find((each) => each.name === name)];
  changeOptions(view, {
    pins: layer ? unpinned(options.pins, table.layers, layer) : options.pins,
    include: without(options.include, name),
    exclude: exclude ? [...without(options.exclude, name), name] : options.exclude,
  });
}

export function pruneToo(view: ExplorerView, name: string): void {
  const { include, exclude } = view.get("_options");
  if (exclude.includes(name)) changeOptions(view, { exclude: without(exclude, name) });
  else changeOptions(view, { include: [...without(include, name), name] });
}
