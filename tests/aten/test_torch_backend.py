"""What torch.compile promises of any back end: strides, aliases, mutation, chance and fallback."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from judging import assert_as_close_as_eager, compilations, compiled, lowerings
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import tenter
from tenter._torch import attention

pytestmark = pytest.mark.full

VIEWS = {
    "transposed": lambda x: x.transpose(0, 2),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "sliced": lambda x: x[:, 1:, :, 1:4],
    "stepped": lambda x: x[..., ::2],
    "selected": lambda x: x[:, :, -1].transpose(1, 2),
    "expanded": lambda x: x[:, :1].expand(-1, 3, -1, -1),
    "overlapping": lambda x: x.unfold(3, 3, 1),
    "off the boundary": lambda x: x.flatten()[1:],
    "empty": lambda x: x[:, :0],
}


def test_inputs_of_any_strides(torch_device):
    def function(views):
        return [(x * 2 + 1, x.sum(-1)) for x in views]

    whole = torch.randn(2, 4, 5, 6, device=torch_device)
    views = [view(whole) for view in VIEWS.values()]
    assert_close(compiled(function)(views), function(views), check_stride=True)


def test_one_compilation_serves_any_pitch(torch_device):
    fast = compiled(lambda x: x.exp().sum(0), dynamic=True)
    with lowerings() as lowered:
        for length, pitch in ((5, 9), (6, 11), (8, 64)):
            x = torch.randn(3, pitch, device=torch_device)[:, :length]
            assert_close(fast(x), x.exp().sum(0))
    assert compilations(lowered) == 1


def test_channels_last_training(torch_device):
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.GroupNorm(4, 16), nn.AvgPool2d(2))
    model = model.to(torch_device, memory_format=torch.channels_last)
    x = torch.randn(2, 3, 8, 8, device=torch_device).contiguous(memory_format=torch.channels_last)
    assert_as_close_as_eager(model, (x,), trains=True)
    assert model[0].weight.grad.stride() == model[0].weight.stride()


def test_mutated_inputs(torch_device):
    def function(dense, transposed, gapped, part, other):
        before = dense.clone()
        dense.copy_(dense.flip(0) + other)
        transposed.mul_(other)
        gapped.add_(1)
        part[1:3] = other[0]
        other.copy_(before)
        return before, dense[1:]

    def inputs(whole):
        return whole[0], whole[1].t(), whole[2][:, ::2], whole[3], whole[4]

    ours = [torch.randn(26, device=torch_device)[1:].view(5, 5) for _ in range(5)]
    theirs = copy.deepcopy(ours)
    results = compiled(function)(*inputs(ours))
    assert_close((results, ours), (function(*inputs(theirs)), theirs))
    assert results[1].data_ptr() == ours[0][1:].data_ptr()
    assert all(x._version > 0 for x in ours)


def test_outputs_alias_as_in_eager_mode_and_outlive_later_calls(torch_device):
    def function(x):
        y = x.sin()
        return y, y[1:], y.t(), x.view(-1), y.clone(), (y + 1)[:, ::2], y.sum(0).expand(2, -1)

    x = torch.randn(3, 4, device=torch_device)
    fast = compiled(function)
    ours, theirs = fast(x), function(x)
    fast(x + 1)
    for results in (ours, theirs):
        results[0].mul_(3)
    assert_close(ours, theirs, check_stride=True)
    assert ours[3].data_ptr() == x.data_ptr()


def test_a_bad_index_raises_and_changes_nothing(torch_device):
    def function(table, indices, total):
        total.add_(functional.embedding(indices, table).sum())

    fast = compiled(function)
    table, total = torch.ones(5, 2, device=torch_device), torch.zeros(1, device=torch_device)
    for bad in (5, -1):
        with pytest.raises(tenter.ArgumentError, match=r"embedding.* out of range .* length 5"):
            fast(table, torch.tensor([0, bad], device=torch_device), total)
    fast(table, torch.tensor([0, 4], device=torch_device), total)
    assert total.item() == 4


class MixedPrecision(nn.TransformerEncoderLayer):
    def forward(self, x):
        with torch.autocast(x.device.type, torch.bfloat16):
            return self.linear1(super().forward(x))


def test_autocast(torch_device):
    layer = MixedPrecision(32, 4, 48, 0.0, "gelu", batch_first=True, device=torch_device)
    assert_as_close_as_eager(layer, (torch.randn(2, 9, 32, device=torch_device),), trains=True)


@pytest.mark.parametrize("norm_first", [False, True])
def test_an_encoder_in_inference_mode(torch_device, norm_first):
    layer = nn.TransformerEncoderLayer(32, 4, 48, batch_first=True, norm_first=norm_first)
    layer = layer.to(torch_device).eval()
    x = torch.randn(2, 9, 32, device=torch_device)
    padding = (torch.arange(9) >= torch.tensor([[9], [6]])).to(torch_device) if norm_first else None
    with lowerings() as lowered, torch.inference_mode():
        ours = compiled(layer, consteval_parameters=True)(x, src_key_padding_mask=padding)
        assert_close(ours, layer(x, src_key_padding_mask=padding), rtol=1e-4, atol=1e-4)
    assert "tenter.attention " in lowered[0].parts[0].description.text


def test_rounding_does_not_pile_up_in_a_deep_product():
    left, right = torch.randn(16, 100_000), torch.randn(100_000, 32)
    exact = left.double() @ right.double()
    assert (compiled(lambda a, b: a @ b)(left, right) - exact).norm() < 1e-6 * exact.norm()


def test_dropout(torch_device):
    fast = compiled(lambda x: (functional.dropout(x, 0.25), functional.dropout(x, 0.25)))
    x = torch.ones(10000, device=torch_device, requires_grad=True)
    torch.manual_seed(5)
    (first, second), (later, _) = fast(x), fast(x)
    torch.manual_seed(5)
    assert torch.equal(fast(x)[0], first)
    assert not torch.equal(first, second) and not torch.equal(first, later)
    assert_close(first.unique().tolist(), [0.0, 4 / 3], rtol=1e-6, atol=0)
    assert abs(first.mean().item() - 1) < 0.03
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)


class Attention(nn.Module):
    def __init__(self, query, key, bias=None, **rules):
        super().__init__()
        self.query, self.key, self.value = (nn.Parameter(torch.randn(x)) for x in (query, key, key))
        self.bias = bias and nn.Parameter(torch.randn(bias))
        self.rules = rules

    def forward(self):
        operands = self.query, self.key, self.value, self.bias
        return functional.scaled_dot_product_attention(*operands, **self.rules)


ATTENTIONS = {
    "learned bias": {"query": (2, 3, 7, 16), "key": (2, 3, 9, 16), "bias": (3, 7, 9), "scale": 0.3},
    "shared heads": {
        "query": (2, 4, 7, 16),
        "key": (2, 2, 9, 16),
        "is_causal": True,
        "enable_gqa": True,
    },
    "three axes": {"query": (3, 7, 16), "key": (1, 9, 16)},
}


@pytest.mark.parametrize("kind", ATTENTIONS)
def test_attention_stays_whole(torch_device, kind):
    with lowerings() as lowered:
        assert_as_close_as_eager(Attention(**ATTENTIONS[kind]).to(torch_device), (), trains=True)
    texts = [graph.parts[0].description.text for graph in lowered]
    assert "tenter.attention " in texts[0] and "tenter.attention_backward " in texts[1]


@pytest.mark.parametrize("kind", ATTENTIONS)
def test_the_attention_operators_also_run_in_pytorch(kind):
    module = Attention(**ATTENTIONS[kind])
    ours = attention.capture(module.query, module.key, module.value, module.bias, **module.rules)
    slope = torch.randn_like(ours)
    both = [(y, torch.autograd.grad(y, list(module.parameters()), slope)) for y in (ours, module())]
    assert_close(*both)


def test_attention_drops_the_same_weights_in_both_passes(torch_device):
    """With the identity for values, the result is the weights themselves."""
    query, key = (torch.randn(2, 2, 16, 16, device=torch_device, requires_grad=True) for _ in "qk")
    value = torch.eye(16, device=torch_device).repeat(2, 2, 1, 1).requires_grad_()
    attend = compiled(lambda *x: functional.scaled_dot_product_attention(*x, dropout_p=0.25))
    ours = attend(query, key, value)
    is_kept = ours.detach() != 0
    theirs = ((query @ key.mT / 4).softmax(-1) * is_kept / 0.75) @ value
    assert 0.7 < is_kept.float().mean() < 0.8
    slope = torch.randn_like(ours)
    assert_close(*((y, torch.autograd.grad(y, (query, key, value), slope)) for y in (ours, theirs)))


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
def test_foreach_optimisers(torch_device, kind):
    ours = [nn.Parameter(torch.randn(shape, device=torch_device)) for shape in ((3, 4), (5,))]
    theirs = copy.deepcopy(ours)
    rules = {"momentum": 0.9} if kind is torch.optim.SGD else {}
    fast, eager = (kind(x, 0.1, weight_decay=0.1, foreach=True, **rules) for x in (ours, theirs))
    step = compiled(fast.step, fullgraph=False)
    with lowerings() as lowered:
        for _ in range(3):
            for a, b in zip(ours, theirs, strict=True):
                a.grad = torch.randn_like(a)
                b.grad = a.grad.clone()
            step()
            eager.step()
    assert_close(ours, theirs)
    assert len(lowered[-1].parts) == 1


@pytest.mark.parametrize("aligned", [False, pytest.param(True, marks=pytest.mark.long)])
def test_roi_align_and_its_gradient(torch_device, aligned):
    """One box reaches past the image, and one is smaller than a pixel."""
    ops = pytest.importorskip("torchvision.ops")
    x = torch.randn(2, 9, 11, 13, device=torch_device, requires_grad=True)
    boxes = x.new_tensor([[1, 2.2, 3, 17, 15.5], [0, -6, -5, 31, 40], [1, 8, 8, 8.5, 8.2]])
    align = ops.RoIAlign((3, 2), 0.5, 2, aligned)
    results = [f(x, boxes) for f in (compiled(align), align)]
    slopes = torch.randn_like(results[0])
    assert_close(*[(y, torch.autograd.grad(y, x, slopes)) for y in results])


def test_a_batch_norm_in_inference_costs_one_small_launch():
    model = nn.Sequential(nn.Conv2d(4, 8, 1), nn.BatchNorm2d(8), nn.ReLU())
    x = torch.randn(1, 4, 9, 9)
    model(3 * x + 1)
    with torch.no_grad(), tenter.inspecting() as reports:
        assert_close(compiled(model.eval())(x), model(x))
    assert len(reports[0]["kernels"]) == 2


def test_what_tenter_lacks_runs_in_pytorch(torch_device):
    def function(x):
        return torch.linalg.inv(x.exp().t() + 9 * torch.eye(3, device=x.device)).cos().lgamma() + x

    x = torch.rand(3, 3, device=torch_device)
    with pytest.warns(tenter.FallbackWarning, match="lgamma.*linalg_inv") as caught:
        assert_close(compiled(function, allow_fallback=True)(x), function(x))
    assert sum(issubclass(item.category, tenter.FallbackWarning) for item in caught) == 1
    with pytest.raises(Exception, match=r"allow_fallback is off.*lgamma"):
        compiled(function)(x)


def test_sizes_that_depend_on_data(torch_device):
    def function(x):
        return x.nonzero() * 2, x[x > 0].exp().sum() * x.max().item()

    fast = compiled(function)
    for rows in ([[0.0, 2.0], [3.0, -1.0]], [[0.0, 0.0], [0.0, 0.0]]):
        x = torch.tensor(rows, device=torch_device)
        assert_close(fast(x), function(x))


def test_numbers_and_sizes_as_operands(torch_device):
    def function(x, count, factor):
        wider = functional.interpolate(x[None, None], scale_factor=1.5)
        return x[:count] * factor / x.size(0) ** 0.5, wider, x.size(1) * count

    fast = compiled(function, dynamic=True)
    for rows, count, factor in ((6, 2, 0.5), (9, 4, 1.5)):
        x = torch.randn(rows, 4, device=torch_device)
        assert_close(fast(x, count, factor), function(x, count, factor))


class Checkpointed(nn.Linear):
    def forward(self, x):
        return (
            checkpoint(lambda y: functional.linear(y, self.weight).tanh(), x, use_reentrant=False)
            * 2
        )


def test_activation_checkpointing(torch_device):
    x = torch.randn(5, 8, device=torch_device)
    assert_as_close_as_eager(Checkpointed(8, 8, device=torch_device), (x,), trains=True)


def test_threads_share_a_compiled_function(torch_device):
    fast = compiled(lambda x: (x @ x).tanh() @ x)
    inputs = [torch.randn(64, 64, device=torch_device) for _ in range(4)]
    expected = [fast(x) for x in inputs]
    with ThreadPoolExecutor(4) as threads:
        assert_close(list(threads.map(fast, inputs * 50)), expected * 50, rtol=0, atol=0)


@pytest.mark.gpu
def test_work_goes_on_the_current_stream():
    fast = compiled(lambda x: (x * 2).sum(0))
    x = torch.zeros(1024, 1024, device="cuda")
    fast(x)
    for value, stream in enumerate([torch.cuda.Stream(), torch.cuda.Stream()] * 3):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(50_000_000)
            assert fast(x.fill_(value)).unique().tolist() == [2048 * value]


@pytest.mark.gpu
def test_numbers_on_the_cpu_meet_tensors_on_a_gpu():
    def function(x, step):
        return (x / (step + 1)).cpu(), step * 2

    inputs = torch.randn(5, device="cuda"), torch.tensor(3.0)
    assert_close(compiled(function)(*inputs), function(*inputs))


def test_modes(torch_device):
    x = torch.randn(3, device=torch_device)
    for mode in ("reduce-overhead", "max-autotune"):
        assert_close(torch.compile(lambda x: x.cos(), backend="tenter", mode=mode)(x), x.cos())
    with pytest.raises(Exception, match='no mode "fastest"'):
        torch.compile(lambda x: x.cos(), backend="tenter", mode="fastest")(x)


def test_a_wrong_tensor_is_named(torch_device):
    x = torch.ones(2, 3, device=torch_device)
    with lowerings() as lowered:
        compiled(lambda x: x + 1)(x)
    run = lowered[0].module.forward
    with pytest.raises(
        tenter.ArgumentError, match=r"arg0_1 is f32\[3, 2\], but must be f32\[2, 3\]"
    ):
        run(x.t())
    with pytest.raises(tenter.ArgumentError, match=r"arg0_1 is f64\[2, 3\]"):
        run(x.double())
    with pytest.raises(TypeError, match="expected a tensor"):
        run([1])
    x.untyped_storage().resize_(0)
    with pytest.raises(tenter.ArgumentError, match="has no memory"):
        run(x)
