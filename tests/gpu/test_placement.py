"""Which device does the work, and what happens when it is too small."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import sparsewidgets as sw
from sparsewidgets.model import placing
from sparsewidgets.model.placing import device_label
from sparsewidgets.running.runnable import opened

from .models import CPU, CUDA, assert_alike, convolutional, leave_room_for_blocks_only, saved

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("ignore:There is too little", "ignore:Without repair")]

HALF = sw.Recipe(0.5)


def deep(width=16, blocks=4):
    return nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(blocks))).eval()


def size_of(module):
    return sum(each.nbytes for each in module.parameters())


@pytest.fixture
def as_file(tmp_path):
    def stored(module):
        torch.save(module, tmp_path / "model.pt")
        return sw.load(tmp_path / "model.pt", trust=True)

    return stored


def test_it_refuses_what_cuda_refuses():
    on_gpu, on_cpu = torch.ones(3, device="cuda"), torch.ones(3)
    weight = nn.Parameter(on_cpu.clone())
    weight.data = on_gpu
    for refused in (
        lambda: on_gpu.exp() + on_cpu,
        lambda: weight @ torch.zeros(3),
        lambda: on_cpu[on_gpu > 0],
        lambda: on_gpu[1:].numpy(),
        lambda: on_gpu.multinomial(1, generator=torch.Generator()),
    ):
        with pytest.raises((RuntimeError, TypeError), match=r"cuda|same device"):
            refused()
    assert (on_gpu[torch.arange(2)] * on_cpu.sum()).cpu().numpy().tolist() == [3, 3]


def test_a_file_gets_the_gpu_and_a_module_stays(as_file, tmp_path):
    module = deep()
    file = as_file(module)
    plans = [sw.plan(file, HALF), sw.plan(module, HALF, device="cuda"), sw.plan(sw.plan(file, HALF), HALF)]
    for plan in plans:
        assert (plan.device, plan.measure(lambda own: own[0][0].weight.is_cuda)) == (CUDA, 1)
        assert repr(plan).endswith("layers, on cuda:0>")
        handed_out = [*plan.to_module().parameters(), sw.load(plan).layers["0.0.weight"].read()]
        assert {each.device for each in (*handed_out, *module.parameters())} == {CPU}
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    assert {each.device for each in sw.load(sw.plan(tmp_path / "weights.pt", HALF)).state_dict().values()} == {CPU}
    with ThreadPoolExecutor(1) as workers:
        on_workers = sw.load(tmp_path / "weights.pt", executor=workers)
        for source in (module, module.state_dict(), sw.load(tmp_path / "weights.pt", device="cpu"), on_workers):
            assert sw.plan(source, HALF).device == CPU
    assert pickle.loads(pickle.dumps(plans[0].workspace.model.layers["0.0.bias"].placement)).device == CPU
    plans[1].apply(module)
    assert (module[0][0].weight.device, int(module[0][0].weight.count_nonzero())) == (CPU, 128)


def test_a_module_on_the_gpu_can_be_worked_on_elsewhere():
    module, data = convolutional()
    plan = sw.plan(module.cuda(), sw.Recipe(0.5, pattern="width"), data=data, device="cpu")
    assert (plan.device, plan.measure(lambda own: own[0].weight.is_cuda)) == (CPU, 0)
    assert {each.device for each in plan.to_module().state_dict().values()} == {CUDA}


def test_free_memory_decides(as_file, imitation):
    file = as_file(deep())
    by_blocks, whole = placing.bytes_needed(file.layers.values())
    for free, label in ((whole, "cuda:0"), (whole - 1, "cuda:0, block by block"), (by_blocks - 1, "cpu")):
        imitation.advertised = free + imitation.used
        plan = sw.plan(file, HALF)
        assert (device_label(plan.workspace.model), "GB free" in repr(plan)) == (label, free < whole)
    with pytest.raises(sw.Error, match=r"cuda:0 has 1.1 GB free, and the work on model.pt needs .* device='cpu'"):
        sw.plan(file, HALF, device="cuda")
    for device, message in (("cuda:1", "There is no device 'cuda:1'"), ("gpu", "Unknown device 'gpu'")):
        with pytest.raises(sw.Error, match=message):
            sw.compare({"dense": file}, device=device)
    imitation.limit = 0
    assert sw.plan(file, HALF).device == CPU
    with pytest.raises(sw.Error, match="'cuda' has no free memory"):
        sw.plan(file, HALF, device="cuda")


def test_block_by_block_the_gpu_never_holds_the_model(as_file, imitation, monkeypatch):
    module = deep(32, 48)
    file = as_file(module)
    leave_room_for_blocks_only(file, monkeypatch)
    data = torch.randn(48, 3) @ torch.randn(3, 32)
    plan = sw.plan(file, sw.Recipe(0.5, exclude="[1-9]*", repair=True), data=data)
    assert 0 < plan.measure() < 1
    assert (plan.device, plan.repairs().repaired.all()) == (CUDA, True)
    assert imitation.peak < size_of(module) / 2


@pytest.mark.parametrize("method", [{"score": "wanda", "repair": True}, {"score": "obs", "pattern": "width"}], ids=str)
def test_a_full_gpu_changes_no_result(method, as_file, imitation, request):
    """The memory runs out once, or for good, at points all through the work."""
    file, data, recipe = as_file(deep(8, 3)), torch.randn(64, 8), sw.Recipe(0.5, allocation="global", **method)
    expected = sw.plan(file, recipe, data=data, device="cpu")

    def worked_out():
        plan = sw.plan(file, recipe, data=data)
        plan.at(0.3).measure()
        plan.measure()
        return plan

    worked_out()
    total, points = imitation.allocations, 24 if request.config.getoption("--gpu") else 3
    for number in range(points):
        first = imitation.allocations + 2 + total * number // points
        imitation.full_at = range(first, 2**60 if number % 2 else first + 1)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            plan = worked_out()
        assert device_label(plan.workspace.model) == ("cpu" if number % 2 else "cuda:0, block by block")
        assert sum("ran out of memory" in str(each.message) for each in caught) == number % 2
        assert_alike(plan, expected)
        imitation.full_at = ()


def test_a_full_gpu_that_was_asked_for_is_an_error(imitation):
    plan = sw.plan(deep(), HALF, data=torch.randn(4, 16), device="cuda")
    imitation.limit = 0
    with pytest.raises(sw.Error, match=r"cuda:0 ran out of memory, even with one block .* device='cpu'"):
        plan.measure()


def test_code_that_expects_the_cpu_gets_it(as_file):
    inputs = torch.randn(4, 16)
    plan = sw.plan(as_file(deep()), HALF)
    with pytest.raises(sw.Error, match="ZeroDivisionError"):
        plan.measure(lambda module: 1 / 0)
    assert plan.device == CUDA
    with pytest.warns(UserWarning, match="Something does not run on cuda:0 .* the CPU takes over"):
        found = plan.measure(lambda module: module(inputs).sum())
    assert (found, plan.device) == (pytest.approx(plan.to_module()(inputs).sum().item()), CPU)


def test_streamed_weights_act_as_others_do(as_file, monkeypatch):
    module, inputs = nn.ModuleList([nn.LSTM(4, 4), nn.MultiheadAttention(4, 2), nn.Linear(4, 4)]), torch.randn(3, 2, 4)
    leave_room_for_blocks_only(file := as_file(module.eval()), monkeypatch)

    @torch.no_grad()
    def run(own):
        own[2].weight.mul_(2)
        own[2].bias.data += 1
        states = own.double()[0](inputs.to(own[2].weight))[0]
        return own[2](own[1](states, states, states)[0]) @ own[2].weight.T

    with opened(sw.plan(file, HALF).workspace.model) as streamed:
        found = run(streamed)
    assert found.is_cuda
    torch.testing.assert_close(found.cpu(), run(module))


def test_compare_runs_all_on_one_device_and_holds_two_copies(as_file, imitation, tmp_path):
    module, data = deep(64), torch.randn(2, 64)
    plans = {str(each): sw.plan(module, sw.Recipe(each, pattern="width"), data=data) for each in (0.1, 0.2, 0.3)}
    expected = sw.compare({"dense": module, **plans}, data=data)
    table = sw.compare({"dense": as_file(module), **plans}, data=data)
    assert table["similarity"].tolist() == pytest.approx(expected["similarity"].tolist())
    assert (expected.attrs["device"], table.attrs["device"]) == ("cpu", "cuda:0")
    assert all(each.endswith("on cuda:0 (an imitation)") for each in table.attrs["timings"].values())
    assert size_of(module) <= imitation.peak < 2.2 * size_of(module)


def test_a_module_on_the_gpu_is_compared_with_a_folder(tmp_path):
    folder, data = saved("bert", tmp_path)
    table = sw.compare({"live": sw.load(folder).to_module().cuda(), "folder": folder}, data=data)
    assert (table["similarity"].tolist(), table.attrs["device"]) == (pytest.approx([1, 1]), "cuda:0")


def test_distillation_that_has_no_room_on_the_gpu_goes_to_the_cpu(as_file, imitation):
    file, data = as_file(deep()), torch.randn(64, 16)
    chosen, asked = (sw.plan(file, HALF, data=data, device=device) for device in (None, "cuda"))
    imitation.advertised = imitation.used + size_of(deep())
    assert chosen.distill(steps=2).recipe.distill == 2
    with pytest.raises(sw.Error, match=r"needs .* more memory on cuda:0"):
        asked.distill(steps=2)


def test_the_search_and_the_explorer_work_there(as_file):
    file, data = as_file(deep(blocks=2)), torch.randn(64, 16)
    assert sw.sensitivity(file, data, levels=[0.5]).to_numpy() == pytest.approx(
        sw.sensitivity(file, data, levels=[0.5], device="cpu").to_numpy(), rel=1e-3
    )
    assert sw.find_sparsity(file, sw.Recipe(), bound=0.9, data=data).plan.device == CUDA
    view = sw.Explorer(file, data=data)
    view.wait()
    assert (view.get_state()["_error"], view.plan.device) == (None, CUDA)
    view.close()
