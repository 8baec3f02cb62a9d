"""Which mode a request gets. Everything here can only lower the configured one."""

import random
from dataclasses import dataclass

from gate.config import MODES, Config, Mode, Policy
from gate.dialects import Dialect
from gate.dialects.call import OPT_OUT_FIELD, Call

MAX_MODEL_CHARS = 200


@dataclass(slots=True)
class Plan:
    policy: Policy
    mode: Mode
    model: str = ""
    is_named: bool = False
    """Whether the operator listed the model, and so vouches that aborted attempts are not billed."""
    reason: str | None = None

    def lower(self, mode: Mode, reason: str) -> None:
        if MODES.index(mode) < MODES.index(self.mode):
            self.mode, self.reason = mode, reason


def make_plan(config: Config, call: Call, opt_out_header: str | None) -> Plan:
    model = call.get("model")
    model = model[:MAX_MODEL_CHARS] if isinstance(model, str) else ""
    named = config.named(model)
    policy = named or config.default
    plan = Plan(policy, policy.mode, model, is_named=named is not None)
    if policy.allow_opt_out:
        for wish in (opt_out_header, call.get(OPT_OUT_FIELD)):
            wish = "off" if wish is False else str(wish).strip().lower()
            if wish in MODES:
                plan.lower(wish, "opt_out")
    if plan.mode == "enforce" and random.random() * 100 >= policy.enforce_percent:
        plan.lower("shadow", "enforce_percent")
    return plan


def fit_to_engine(plan: Plan, dialect: Dialect, call: Call, *, is_self_hosted: bool) -> None:
    """Enforce only where it is safe."""
    if not (is_self_hosted or plan.is_named):
        plan.lower("shadow", "unknown_engine")
    elif obstacle := dialect.obstacle(call):
        plan.lower("shadow", obstacle)
