"""A Keras CNN as a PyTorch module, for the benchmarks that need an outside trainer or attack."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from robot.engine.keras_internals import calls_in_order, graph_of

_WITHOUT_EFFECT = ("Dropout", "Softmax", "Activation", "ReLU", "InputLayer")
"""Apart from their activation. A final softmax is left out, so that the twin gives logits."""


class Twin(nn.Module):
    """It takes images with their channels first. The caller should check that the two agree."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._graph = graph_of(model) or model
        self._calls = [call for call in calls_in_order(self._graph) if call.input_tensors]
        self._margins: dict[int, int] = {}
        self.parts = nn.ModuleList(self._module_for(call) for call in self._calls)
        with torch.no_grad():
            for layer, tensors in self._paired():
                for tensor, array in zip(tensors, layer.get_weights(), strict=True):
                    tensor.copy_(torch.tensor(array))
        self.to(memory_format=torch.channels_last)

    def _module_for(self, call: Any) -> nn.Module:
        layer, source = call.operation, call.input_tensors[0]
        kind = type(layer).__name__
        if kind == "ZeroPadding2D":  # The next layer pads, as it would in PyTorch's own networks.
            self._margins[id(call.output_tensors[0])] = layer.padding[0][0]
        margin = self._margins.get(id(source), 0)
        if kind == "Conv2D":
            (size, _, inputs, outputs), stride = layer.kernel.shape, layer.strides[0]
            margin = size // 2 if layer.padding == "same" and stride == 1 else margin
            return nn.Conv2d(inputs, outputs, size, stride, margin, bias=layer.use_bias)
        if kind == "Dense":
            return nn.Linear(*layer.kernel.shape, bias=layer.use_bias)
        if kind == "BatchNormalization":
            normalisation = nn.BatchNorm2d if len(source.shape) == 4 else nn.BatchNorm1d
            return normalisation(source.shape[-1], layer.epsilon)
        if kind in ("MaxPooling2D", "AveragePooling2D"):
            pooling = nn.MaxPool2d if kind == "MaxPooling2D" else nn.AvgPool2d
            return pooling(layer.pool_size, layer.strides, margin)
        return nn.Identity()

    def _paired(self) -> list[tuple[Any, list[torch.Tensor]]]:
        """Each layer with views of its module's tensors, in Keras' order and layout."""

        def turned(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.permute(2, 3, 1, 0) if tensor.ndim == 4 else tensor.t()

        return [
            (call.operation, [turned(one) for one in part.state_dict().values() if one.ndim])
            for call, part in zip(self._calls, self.parts, strict=True)
            if part.state_dict()
        ]

    def write_back(self) -> None:
        """Give the Keras model this module's weights."""
        for layer, tensors in self._paired():
            layer.set_weights([np.array(one.numpy()) for one in tensors])

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        values = {id(self._graph.inputs[0]): images}
        for call, part in zip(self._calls, self.parts, strict=True):
            inputs = [values[id(one)] for one in call.input_tensors]
            values[id(call.output_tensors[0])] = _computed(call.operation, part, *inputs)
        return values[id(self._graph.outputs[0])]


def _computed(layer: Any, part: nn.Module, x: torch.Tensor, *more: torch.Tensor) -> torch.Tensor:
    kind = type(layer).__name__
    if kind == "Conv2D" and layer.padding == "same" and (stride := layer.strides[0]) > 1:
        margin = max(layer.kernel_size[0] - (x.shape[2] % stride or stride), 0)
        x = functional.pad(x, [margin // 2, margin - margin // 2] * 2) if margin else x
    if not isinstance(part, nn.Identity):
        x = part(x)
    elif kind == "Add":
        x = sum(more, x)
    elif kind == "Permute":
        x = x.permute(0, 2, 3, 1).permute(0, *layer.dims).permute(0, 3, 1, 2)
    elif kind == "Flatten":
        x = x.permute(0, 2, 3, 1).flatten(1) if x.ndim == 4 else x
    elif kind == "GlobalAveragePooling2D":
        x = x.mean((2, 3))
    elif kind == "Rescaling":
        x = x * layer.scale + layer.offset
    elif kind not in (*_WITHOUT_EFFECT, "ZeroPadding2D"):
        raise SystemExit(f"The PyTorch twin has no rule for {kind}.")
    activation = "relu" if kind == "ReLU" else layer.get_config().get("activation")
    return getattr(x, activation)() if activation in ("relu", "sigmoid") else x
