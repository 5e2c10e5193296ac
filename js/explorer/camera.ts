// Which part of a layer is on screen. The layer always fills the canvas: a short side is stretched.

import { clamp } from "../shared/dom";
import type { Size } from "../shared/view";
import type { Window } from "./types";

export const OPENING_ZOOM = 4;
const MAX_ZOOM = 48;

export class Camera {
  /** Pixels per weight. */
  private zoom = OPENING_ZOOM;
  private top = 0;
  private left = 0;

  constructor(
    private readonly rows: number,
    private readonly columns: number,
    private readonly size: Size,
  ) {}

  /** In weights, which may be fractional at the edges. */
  get window(): Window {
    const rows = Math.min(this.rows, this.size.height / this.zoom);
    const columns = Math.min(this.columns, this.size.width / this.zoom);
    return {
      top: clamp(this.top, 0, this.rows - rows),
      left: clamp(this.left, 0, this.columns - columns),
      rows,
      columns,
    };
  }

  /** Every weight that is at least partly on screen. */
  get visible(): Window {
    const { top, left, rows, columns } = this.window;
    const end = (start: number, length: number) => Math.ceil(start + length - 1e-6) - Math.floor(start);
    return { top: Math.floor(top), left: Math.floor(left), rows: end(top, rows), columns: end(left, columns) };
  }

  get showsAll(): boolean {
    const { rows, columns } = this.visible;
    return rows === this.rows && columns === this.columns;
  }

  /** The position in the layer under a point of the canvas. */
  at(x: number, y: number): { row: number; column: number } {
    const { top, left, rows, columns } = this.window;
    return { row: top + (y / this.size.height) * rows, column: left + (x / this.size.width) * columns };
  }

  pan(x: number, y: number): void {
    ({ row: this.top, column: this.left } = this.at(x, y));
  }

  /** The weight beside another, which the view follows. Without one on screen, it is the first that is. */
  step(from: Window | null, down: number, across: number): Window {
    if (this.zoom < OPENING_ZOOM) this.zoomTo(OPENING_ZOOM);
    const { top, left, rows, columns } = this.window;
    if (!from || !covers(this.visible, from))
      return { top: Math.ceil(top), left: Math.ceil(left), rows: 1, columns: 1 };
    const [row, column] = [clamp(from.top + down, 0, this.rows - 1), clamp(from.left + across, 0, this.columns - 1)];
    [this.top, this.left] = [clamp(top, row + 1 - rows, row), clamp(left, column + 1 - columns, column)];
    return { ...from, top: row, left: column };
  }

  /** Keeps the weight under the point in place. False if the zoom was already at its limit. */
  zoomBy(factor: number, x = this.size.width / 2, y = this.size.height / 2): boolean {
    const anchor = this.at(x, y);
    const least = Math.min(this.size.height / this.rows, this.size.width / this.columns);
    const before = Math.max(this.zoom, least);
    this.zoom = clamp(before * factor, least, Math.max(least, MAX_ZOOM));
    const { rows, columns } = this.window;
    this.top = anchor.row - (y / this.size.height) * rows;
    this.left = anchor.column - (x / this.size.width) * columns;
    return this.zoom !== before;
  }

  zoomTo(zoom: number): void {
    this.zoomBy(1);
    this.zoomBy(zoom / this.zoom);
  }
}

export function covers(outer: Window, inner: Window): boolean {
  return (
    outer.top <= inner.top &&
    outer.left <= inner.left &&
    outer.top + outer.rows >= inner.top + inner.rows &&
    outer.left + outer.columns >= inner.left + inner.columns
  );
}
