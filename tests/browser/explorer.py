"""Using an Explorer as a person would, by the names on screen."""

import numpy as np
from playwright.sync_api import expect

SLOW = 300_000  # milliseconds, for background work, which gives way to all else on a loaded machine

_COLOURED = """(canvas, points) => {
    const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return points.map(([x, y]) => {
        const at = 4 * (Math.floor(y * height) * width + Math.floor(x * width));
        return data[at + 2] - data[at];
    });
}"""


# The filled share of a row's grey bar, by where the shape above it is hit.
_FILLED = """bar => {
    const shape = bar.closest(".sw").querySelector(".sw-layer-bars path");
    const { left, width, top, height } = bar.getBoundingClientRect(), inward = shape.getScreenCTM().inverse();
    const y = top + height / 2;
    const spots = Array.from({ length: 200 }, (_, at) => new DOMPoint(left + (at + 0.5) / 200 * width, y));
    return spots.filter(spot => shape.isPointInFill(spot.matrixTransform(inward))).length / spots.length;
}"""


def bar_share(widget, layer):
    return (
        widget.get_by_role("row").filter(has=named(widget.page, "button", layer)).locator(".sw-bar").evaluate(_FILLED)
    )


def named(widget, role, name):
    return widget.get_by_role(role, name=name, exact=True)


def figure(widget, name):
    return named(widget, "status", name)


def type_into(widget, name, text):
    box = named(widget, "spinbutton", name)
    box.fill(str(text))
    box.press("Enter")


def expect_kept(widget, count):
    expect(figure(widget, "Parameters kept")).to_have_text(f"{count:,}")


def point(locator, x=0.5, y=0.5):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=4)
    page.mouse.up()
    page.evaluate("new Promise(requestAnimationFrame)")  # a widget shows a change in the next frame


def drawn_signs(widget, rows, columns):
    """Of a mask that shows rows × columns cells: 1 where a cell is blue, −1 where orange, 0 where grey."""
    points = [[(column + 0.5) / columns, (row + 0.5) / rows] for row in range(rows) for column in range(columns)]
    blueness = np.array(named(widget, "img", "Mask").evaluate(_COLOURED, points)).reshape(rows, columns)
    return (np.sign(blueness) * (abs(blueness) > 25)).tolist()
