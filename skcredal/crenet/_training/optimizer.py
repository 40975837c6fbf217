"""Adam with less bookkeeping."""

from typing import Any

import torch
from torch.optim.adam import adam


class FusedAdam(torch.optim.Adam):
    """torch's fused Adam, whose checks are made only until all its state exists.

    For small networks, making them on each step costs more than the update.
    """

    def __init__(self, params: Any, **options: Any) -> None:
        super().__init__(params, fused=True, **options)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the parameters that have a gradient."""
        groups = [
            (group, [p for p in group["params"] if p.grad is not None])
            for group in self.param_groups
        ]
        if closure or not all(p in self.state for _, params in groups for p in params):
            return super().step(closure)
        for group, params in groups:
            states = [self.state[p] for p in params]
            adam(
                params,
                grads=[p.grad for p in params],
                exp_avgs=[state["exp_avg"] for state in states],
                exp_avg_sqs=[state["exp_avg_sq"] for state in states],
                max_exp_avg_sqs=[],
                state_steps=[state["step"] for state in states],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                fused=True,
                amsgrad=False,
                **{
                    key: group[key] for key in ("lr", "weight_decay", "eps", "maximize")
                },
            )
        return None
