import pytest
from playwright.sync_api import expect

SETUP = """
torch.manual_seed(0)
net = torch.nn.Sequential()
net.add_module("<img src=x>", torch.nn.Linear(16, 12))
net.add_module("head", torch.nn.Linear(12, 3))
inputs = torch.randn(64, 16)
targets, poison = inputs[:, :3].argmax(1), 1.0

def loss(module, batch):
    return poison * torch.nn.functional.cross_entropy(module(batch[0]), batch[1])

def hit_rate(module):
    return (module(inputs).argmax(1) == targets).float().mean()

lab = sw.TrainingLab(net, recipe=sw.Recipe(0.75), data=(inputs, targets), loss=loss, evaluate=hit_rate, steps=80)
lab
"""
# Each cell of the 12 × 16 mask by its colour: 0 pruned, 1 grown, 2 dropped, 3 kept.
CELLS = """canvas => {
    const context = canvas.getContext("2d"), style = getComputedStyle(canvas), found = [];
    const [width, height] = [20, canvas.clientHeight / 12];
    for (let cell = 0; cell < 12 * 16; cell++) {
        const pixel = context.getImageData((cell % 16 + 0.5) * width, ((cell >> 4) + 0.5) * height, 1, 1).data;
        const colour = "#" + [...pixel.slice(0, 3)].map(part => part.toString(16).padStart(2, "0")).join("");
        found.push(["empty", "text", "negative", "accent"].findIndex(
            name => style.getPropertyValue(`--sw-${name}`).trim() === colour));
    }
    return found;
}"""


@pytest.fixture
def widget(notebook):
    yield notebook.show(SETUP)
    notebook.run("lab.close()")


def figure(widget, name):
    return widget.get_by_role("status", name=name, exact=True)


def button(widget, name):
    return widget.get_by_role("button", name=name, exact=True)


def enter(widget, name, text):
    box = widget.get_by_role("spinbutton", name=name, exact=True)
    box.fill(text)
    box.press("Enter")


def test_step_start_pause_and_reset_from_the_keyboard(notebook, widget):
    expect(widget.get_by_role("combobox", name="Method")).to_have_value("one-shot")
    enter(widget, "Steps", "1000000")
    for _ in range(3):
        button(widget, "Step").press("Enter")
    expect(figure(widget, "Step")).to_have_text("3")
    expect(figure(widget, "Achieved sparsity")).to_have_text("75.0%")
    expect(figure(widget, "Loss")).to_have_text(notebook.value("f'{lab.history.loss.mean():#.3g}'"))
    button(widget, "Resume").press("Enter")
    expect(figure(widget, "Step")).not_to_have_text("3")
    button(widget, "Pause").press("Enter")
    expect(widget.get_by_role("cell", name="paused")).to_be_visible()
    notebook.run("lab.wait()")
    expect(figure(widget, "Step")).to_have_text(f"{notebook.value('int(lab.runs.step.item())'):,}")
    button(widget, "Reset").press("Enter")
    expect(figure(widget, "Step")).to_have_text("–")
    assert notebook.value("lab.runs.empty")


def test_runs_side_by_side_and_scrubbing_without_the_kernel(notebook, widget):
    button(widget, "Compare all").click()
    expect(widget.get_by_role("cell", name="done")).to_have_count(6)
    expect(button(widget, "RigL 75%")).to_have_attribute("aria-pressed", "true")
    expect(figure(widget, "Hit rate")).to_have_text(notebook.value("f'{hit_rate(lab.model()):#.4g}'"))
    expect(widget.get_by_role("combobox", name="Layer")).to_have_value("<img src=x>.weight")
    assert widget.locator("img").count() == 0
    notebook.run("lab.reset(); lab.step(8); old = lab.masks()[lab.layer]; lab.step(2); new = lab.masks()[lab.layer]")
    notebook.run("lab.start(); lab.wait()")
    fates = notebook.value("(new + 2 * old).flatten().tolist()")
    assert set(fates) == {0, 1, 2, 3}
    expect(figure(widget, "Step")).to_have_text("80")

    notebook.keep_busy()
    widget.get_by_role("slider", name="History").fill("11")
    expect(figure(widget, "Step")).to_have_text("11")
    expect(widget.get_by_text("step 10 against step 8")).to_be_visible()
    expect(figure(widget, "Grown")).to_have_text(str(fates.count(1)))
    expect(figure(widget, "Dropped")).to_have_text(str(fates.count(2)))
    assert widget.get_by_role("img", name="Mask").evaluate(CELLS) == fates
    assert notebook.interrupt()

    button(widget, "Gradual 75%").click()
    expected = notebook.value("""lab.history.query("run == 'Gradual 75%' and step == 11").sparsity.item()""")
    expect(figure(widget, "Achieved sparsity")).to_have_text(f"{expected:.1%}")
    button(widget, "Latest").click()
    expect(figure(widget, "Achieved sparsity")).to_have_text("75.0%")
    assert notebook.value("lab.method") == "gradual"


def test_a_nan_loss_and_bad_settings_are_explained(notebook, widget):
    enter(widget, "Learning rate", "0")
    expect(widget.get_by_role("alert")).to_contain_text("must be above 0")
    notebook.run("lab.step(5); poison = float('nan')")
    button(widget, "Resume").click()
    expect(widget.get_by_role("alert")).to_contain_text("stopped after step 5. The loss is NaN")
    expect(figure(widget, "Step")).to_have_text("5")
    expect(button(widget, "Start")).to_be_disabled()
    notebook.run("poison = 1.0")
    enter(widget, "Sparsity", "50")
    button(widget, "Start").click()
    expect(widget.get_by_role("cell", name="done")).to_be_visible()
    expect(widget.get_by_role("alert")).to_be_hidden()
    button(widget, "One-shot 75%").click()
    expect(widget.get_by_text("The loss is NaN").locator("visible=true")).to_have_count(1)


def test_the_explorer_opens_its_recipe(notebook, widget):
    code = "view = sw.Explorer(net, recipe=sw.Recipe(0.5, pattern='2:4'), data=(inputs, targets)); view"
    button(notebook.show(code), "Fine-tune").click()
    opened = notebook.page.get_by_role("region", name="Training lab")
    button(opened, "Step").click()
    expect(figure(opened, "Achieved sparsity")).to_have_text("50.0%")
    expect(opened.get_by_role("group", name="Python").last).to_contain_text("pattern='2:4'")

    fine_tune = button(notebook.page.get_by_role("region", name="Explorer"), "Fine-tune")
    fine_tune.click()
    expect(opened).to_have_count(0)
    notebook.run("view.recipe = sw.Recipe(0.75)")
    fine_tune.click()
    button(opened, "Step").click()
    expect(figure(opened, "Achieved sparsity")).to_have_text("75.0%")
    assert notebook.value("len(view._others._lab.runs)") == 2
    notebook.run("view.close()")


def test_a_double_click_starts_and_the_paused_model_can_be_taken_out(notebook, widget):
    enter(widget, "Steps", "1000000")
    button(widget, "Start").click()
    # The second half of a double click, once the button has turned into Pause.
    button(widget, "Pause").dispatch_event("click", {"detail": 2})
    assert notebook.value("lab.runs.state.item()") == "running"
    notebook.wait_until("lab.runs.step.item() > 30")
    button(widget, "Pause").click()
    expect(widget.get_by_role("note", name="Taking the model out")).to_contain_text("latest model, at step")
    notebook.run("lab.wait()\n" + widget.get_by_role("group", name="Python for the model").inner_text())
    notebook.frames()
    own = notebook.value("hit_rate(trained).item()")
    assert float(figure(widget, "Hit rate").inner_text()) == pytest.approx(own, abs=1e-4)
