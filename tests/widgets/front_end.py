"""What a browser does to a widget, through the comm's own handler."""

import json

import sparsewidgets as sw


def deliver(widget, data, buffers=()):
    widget.comm.handle_msg({"content": {"data": json.loads(json.dumps(data))}, "buffers": list(buffers)})


def dismiss(widget):
    """The error on screen goes when the user moves on."""
    if error := shown(widget, "_error"):
        send(widget, "dismiss", at=error["at"])


def write(widget, **traits):
    deliver(widget, {"method": "update", "state": traits, "buffer_paths": []})


def send(widget, type, chunk=None, **content):
    buffers = [] if chunk is None else [memoryview(chunk)]
    deliver(widget, {"method": "custom", "content": {"type": type, **content}}, buffers)


def shown(widget, name):
    return widget.get_state(name)[name]


def screen_of(widget):
    """The state that a click would carry now."""
    state = widget.get_state()
    if isinstance(widget, sw.Explorer):
        return {"model": state["_model"]["id"], "options": state["_options"], "format": state["_format"]} | {
            name: state[name] for name in ("sparsity", "step")
        }
    if isinstance(widget, sw.ScalerLab):
        return {"revision": state["_controls"]["revision"]}
    return {name: state[name] for name in ("method", "sparsity", "seed", "steps", "learning_rate")}


def measured_places(view, *, repair=False):
    """An Explorer's metric in torch by the sliders' levels, as its browser looks it up."""
    metrics, curve = {row["id"]: row["metric"] for row in shown(view, "_results")["rows"]}, shown(view, "_curve")
    places = [each for each in curve["results"] if each["id"] in metrics and each["runtime"] == "torch"]
    return {
        tuple(each["levels"]): metrics[each["id"]]
        for each in places
        if (each["repair"], each["precision"]) == (repair, curve["precision"])
    }


def request(widget, type, **content):
    dismiss(widget)
    send(widget, type, **content)


def click(widget, type, **content):
    request(widget, type, state=screen_of(widget), **content)


def error_of(widget):
    """The text of the banner, once the widget is at rest."""
    widget.wait()
    return (shown(widget, "_error") or {}).get("text")


def upload(widget, files, channel="", **extra):
    sizes = [{"name": name, "size": len(data)} for name, data in files.items()]
    request(widget, f"{channel}upload", id="1", files=sizes, **extra)
    for name, data in files.items():
        for offset in range(0, len(data), 50):
            send(widget, f"{channel}chunk", data[offset : offset + 50], id="1", name=name, offset=offset)
    return error_of(widget)
