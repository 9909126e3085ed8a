"""PyTorch's tensors through DLPack on each device, and the layers' arguments against its own."""

import numpy as np
import pytest

import tenter
from tests.python.test_models import adder

pytestmark = pytest.mark.full


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.mark.parametrize("dtype", ["bool", "int64", "bfloat16", "float32"])
def test_a_tensor_goes_there_and_back_in_its_own_memory(torch, on_device, dtype):
    given = torch.arange(12, device=on_device).to(getattr(torch, dtype)).reshape(3, 4)
    tensor = tenter.from_dlpack(given)
    back = torch.from_dlpack(tensor)
    assert (tensor.device, back.data_ptr()) == (on_device, given.data_ptr())
    torch.testing.assert_close(back, given)


def test_views_and_parameters_cross(torch, on_device):
    whole = torch.randn(2, 3, 4, 5, device=on_device, requires_grad=True)
    last = whole.contiguous(memory_format=torch.channels_last)
    for given in (whole, last, whole.flatten()[1:], whole[:, 1:, ::2].mT, whole[:0]):
        for made in (tenter.from_dlpack(given), tenter.Tensor(given)):
            torch.testing.assert_close(torch.from_dlpack(made + 1), given + 1)


def test_a_model_takes_them(torch, on_device):
    model, x = tenter.load(adder(), device=on_device), torch.randn(3, 4, device=on_device).T
    for other in (x + 1, tenter.Tensor(x + 1), (x + 1).cpu().numpy()):
        (found,) = model.run({"v0": x, "v1": other})
        np.testing.assert_array_equal(found, (x + (x + 1)).cpu())
    with pytest.raises(tenter.ArgumentError, match='input "v1": it takes f32 and was given bf16'):
        model.run({"v0": x, "v1": x.bfloat16()})


@pytest.mark.gpu
def test_queued_work_is_waited_for_in_both_directions(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        given = torch.zeros(1 << 20, device="cuda")
        (tenter.from_dlpack(given) + 1).numpy()
        torch.cuda._sleep(1 << 28)
        given += 1
        lent = torch.from_dlpack(tenter.from_dlpack(given) + 1)
        torch.cuda._sleep(1 << 28)
        total = lent.sum()
        del lent
        for _ in range(3):
            (tenter.from_dlpack(given) + 7).numpy()
        assert total.item() == 2 << 20


def test_each_argument_of_a_layer_reaches_its_place(torch, interpreted):
    f, t = torch.nn.functional, tenter
    x, w, b = torch.randn(2, 4, 7, 6), torch.randn(4, 2, 3, 2), torch.randn(4)
    row, labels, mask = torch.randn(6), torch.randint(6, (2, 4, 7)), torch.randn(7, 7)
    window = {"stride": (2, 3), "padding": (1, 0), "dilation": (1, 2)}
    mean, variance = t.variable(b), t.variable(b.abs())
    statistics = {"running_mean": mean, "running_variance": variance}
    their_mean, their_variance = b.clone(), b.abs()
    pairs = [
        (t.convolve(x, w, b, groups=2, **window), f.conv2d(x, w, b, groups=2, **window)),
        (
            t.convolve_transposed(x, w, output_padding=(0, 2), **window),
            f.conv_transpose2d(x, w, output_padding=(0, 2), **window),
        ),
        (
            t.max_pool(x, (3, 2), ceil=True, **window),
            f.max_pool2d(x, (3, 2), **window, ceil_mode=True),
        ),
        (
            t.average_pool(x, 3, padding=1, exclude_padding=True),
            f.avg_pool2d(x, 3, padding=1, count_include_pad=False),
        ),
        (t.adaptive_average_pool(x, 2), f.adaptive_avg_pool2d(x, 2)),
        (t.adaptive_max_pool(x, (3, 2)), f.adaptive_max_pool2d(x, (3, 2))),
        (t.resize(x, scale=2), f.interpolate(x, scale_factor=2)),
        (
            t.resize(x, (3, 9), method="cubic", align_corners=True),
            f.interpolate(x, (3, 9), mode="bicubic", align_corners=True),
        ),
        (t.linear(x, x[0, 0, :4], b), f.linear(x, x[0, 0, :4], b)),
        (t.einsum("abcd,b->dc", x, b), torch.einsum("abcd,b->dc", x, b)),
        (t.layer_norm(x, row, -row, 0.5), f.layer_norm(x, (6,), row, -row, 0.5)),
        (t.rms_norm(x, row), f.rms_norm(x, (6,), row)),
        (t.group_norm(x, 2, b, -b, 0.5), f.group_norm(x, 2, b, -b, 0.5)),
        (
            t.batch_norm(x, b, -b, **statistics, training=True, momentum=0.3, epsilon=0.5),
            f.batch_norm(x, their_mean, their_variance, b, -b, True, 0.3, 0.5),
        ),
        (mean, their_mean),
        (variance, their_variance),
        (
            t.attention(x, -x, x, causal=True),
            f.scaled_dot_product_attention(x, -x, x, is_causal=True),
        ),
        (
            t.attention(x, -x, x, mask=mask, scale=0),
            f.scaled_dot_product_attention(x, -x, x, mask, scale=0),
        ),
        (
            t.cross_entropy(x, labels, "sum", label_smoothing=0.1, ignore_index=0),
            f.cross_entropy(
                x.movedim(-1, 1), labels, reduction="sum", label_smoothing=0.1, ignore_index=0
            ),
        ),
        (t.huber_loss(x, -x, "none", delta=0.5), f.huber_loss(x, -x, "none", 0.5)),
        (t.log_softmax(x, 1), x.log_softmax(1)),
        (t.variance(x, (0, 2), True, 1), x.var((0, 2), keepdim=True)),
        (t.argsort(x, 1, descending=True), x.argsort(dim=1, descending=True)),
        (t.pad(x, 2, 1, -2, value=3), f.pad(x, (0, 0, 1, -2), value=3)),
        (t.clip(x, high=0.5), x.clip(max=0.5)),
        (t.upper_triangle(x, 2), x.triu(2)),
        (t.scatter_add(x, 3, labels[..., None], 1), x.scatter_add(3, labels[..., None], x * 0 + 1)),
    ]
    for number, (found, expected) in enumerate(pairs):
        torch.testing.assert_close(
            torch.from_dlpack(found), expected, rtol=1e-4, atol=1e-4, msg=f"pair {number}"
        )
