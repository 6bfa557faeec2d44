"""Takes the place of a module's `forward`, and runs a network wherever that gives the same."""

from typing import Any

import torch
from torch import nn

from spvox._backend.device import device_at
from spvox._backend.operators import are_plain, is_eager
from spvox._errors import InvalidArgument
from spvox.minkowski import SparseTensor
from spvox.pytorch._onnx.probes import probe
from spvox.pytorch._onnx.recording import LOCK, values_of
from spvox.pytorch._onnx.symbols import Unexportable
from spvox.pytorch._onnx.trace import Voxels
from spvox.pytorch._optimized.plan import Mode, Plan, mode_of
from spvox.pytorch._optimized.watch import Watch
from spvox.pytorch.core import SparseConvTensor


def cause_of(error: Exception) -> str:
    if isinstance(error, Unexportable):
        return f"a network cannot hold {error}"
    if "before it has the indice_key" in str(error) or "no such layer led to" in str(error):
        return "it undoes a strided layer that lies outside it"
    return str(error).removeprefix("spvox::export_onnx: ")


class Region:
    def __init__(
        self, module: nn.Module, name: str, example: Voxels, capacities: dict[str, int] | None
    ) -> None:
        self.module, self.name, self.capacities = module, name, capacities
        plan = Plan(module, name, example, capacities)
        self.finders = plan.finders
        self._plans: dict[Mode, Plan | str] = {mode_of(example.features): plan}
        """Or the reason why there is none."""
        small = probe(example, example.shape, max(example.batch_size, 1))
        self._example = small._replace(features=small.features.cpu(), indices=small.indices.cpu())
        module.forward = self
        self._watch: Watch | None = Watch(module)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_plans": {}, "_watch": None}

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        if is_eager():
            plan = (
                self._plan_for(args[0]) if len(args) == 1 and not kwargs else "its arguments differ"
            )
            if isinstance(plan, Plan):
                if (result := plan.run(args[0])) is not NotImplemented:
                    return result
            elif self.capacities is not None:
                raise InvalidArgument(
                    f"spvox::optimize_for_inference: '{self.name or type(self.module).__name__}' "
                    f"cannot keep its capacities, since {plan}; change that, or optimize it anew"
                )
        return type(self.module).forward(self.module, *args, **kwargs)

    def cause(self) -> str | None:
        """Why it is no network any more, if it is none."""
        causes = [plan for plan in self._plans.values() if isinstance(plan, str)]
        return causes[0] if causes and len(causes) == len(self._plans) else None

    def set_poison(self, poison: bool) -> None:
        for plan in self._plans.values():
            if isinstance(plan, Plan):
                plan.poisons_padding = poison

    def report(self) -> None:
        """Waits, and raises the first fault of the calls so far."""
        for mode, plan in self._plans.items():
            if isinstance(plan, Plan):
                plan.program.report(device_at(mode.where).native)

    def _plan_for(self, x: Any) -> Plan | str:  # noqa: ANN401
        form, is_signed = self._example.form, self._example.is_signed
        kind = form.kind if form else SparseTensor if is_signed else SparseConvTensor
        if type(x) is not kind or not isinstance(features := values_of(x), torch.Tensor):
            return f"its input is no plain {kind.__name__}"
        if not are_plain((features,)) or (features.requires_grad and torch.is_grad_enabled()):
            return "its input needs a gradient, or is no plain tensor"
        mode, watch = mode_of(features), self._watch
        plan = self._plans.get(mode)
        if plan is None or watch is None or watch.obstacle() or watch.has_changed():
            with LOCK:  # another thread's recording may be what it saw
                plan = self._renewed(mode)
        return plan if isinstance(plan, str) else plan.obstacle(x) or plan

    def _renewed(self, mode: Mode) -> Plan | str:
        if self._watch is None or self._watch.has_changed():
            if self.capacities is not None:
                self.report()
            self._plans, self._watch = {}, Watch(self.module)
        if obstacle := self._watch.obstacle():
            return obstacle
        if mode not in self._plans:
            device_at(mode.where).require_no_capture()
            with torch.inference_mode(False):
                given = self._example._replace(
                    features=self._example.features.to(mode.where, mode.dtype),
                    indices=self._example.indices.to(mode.where),
                )
            try:
                self._plans[mode] = Plan(self.module, self.name, given, self.capacities)
            except (InvalidArgument, Unexportable) as error:
                self._plans[mode] = cause_of(error)
            self._watch.settle()
        return self._plans[mode]
