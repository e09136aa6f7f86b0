import pytest
import torch

from lightning_rationales.solvers.gated_scan import gated_scan, stepwise_scan


@pytest.mark.parametrize(("length", "rows", "size", "scale"), [(1, 1, 1, 1), (9, 3, 7, 3), (30, 4, 32, 40)])
def test_the_compiled_scan_has_the_values_and_the_gradients_of_torchs_in_float64(length, rows, size, scale):
    torch.manual_seed(0)
    gates = (2 * torch.rand(length, rows) - 0.4).clamp(0, 1)
    given = [scale * torch.randn(3, length, rows, size), gates, torch.randn(3, size, size) / 4, torch.randn(3, 1, size)]
    slopes = torch.randn(length, rows, size)

    def found(scan, dtype):
        arguments = [tensor.to(dtype).requires_grad_() for tensor in given]
        states = scan(*arguments)
        return [tensor.float() for tensor in (states, *torch.autograd.grad(states, arguments, slopes.to(dtype)))]

    torch.testing.assert_close(
        found(gated_scan, torch.float32), found(stepwise_scan, torch.float64), atol=2e-5, rtol=1e-4
    )


def test_a_nan_is_not_hidden():
    inputs = torch.full((3, 2, 1, 4), torch.nan)
    assert gated_scan(inputs, torch.ones(2, 1), torch.ones(3, 4, 4), torch.ones(3, 1, 4)).isnan().all()
