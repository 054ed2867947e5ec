"""The settings that a study searches: a method's declared ranges, the caller's, and Optuna's form of them."""

from collections.abc import Mapping
from typing import Any

from dgl_infomax.config import RUNTIME_OPTIONS, Interval
from dgl_infomax.errors import InputError, Option
from dgl_infomax.experiments.methods import check_settings, format_choice, number_duplicates
from dgl_infomax.models.base import Method

# A search over these would select noise, or change the graph that the trials share.
_UNSEARCHABLE = ("seed", "directed", "weighted", *RUNTIME_OPTIONS)

# By setting: an interval, or the choices by the JSON values that represent them in a trial's `params`.
type Domains = dict[str, Interval | dict[Any, Any]]


def resolve_domains(model: Method[Any], fixed: set[str], search: Mapping[str, Any]) -> Domains:
    """Return the `search_space` of `model` without the `fixed` settings, updated by `search`."""
    for name in search:
        if name in fixed:
            raise InputError(f"{Option(name)} is both fixed and in {Option('search')}. Omit one of them.")
        if name in _UNSEARCHABLE:
            raise InputError(f"{Option(name)} cannot be searched. Remove it from {Option('search')}.")
    excluded = fixed | ({"max_steps"} if "epochs" in fixed or "epochs" in search else set())
    space = {name: domain for name, domain in model.settings.search_space.items() if name not in excluded}
    if not (space := space | dict(search)):
        raise InputError(f"Every setting that {model.name} searches is fixed. Specify {Option('search')}.")
    if "max_steps" in space:  # the other limits must not cut the searched one short
        limits = (
            name for name in ("epochs", "patience") if name not in fixed and getattr(model.settings, name)
        )
        space |= {name: space.get(name, [None]) for name in limits}
    return {name: _parse_domain(type(model), name, domain) for name, domain in space.items()}


def _parse_domain(method: type[Method[Any]], name: str, domain: Any) -> Interval | dict[Any, Any]:
    def convert(value: Any) -> Any:
        return check_settings(method, {name: value})[name]

    if isinstance(domain, str) and ":" in domain:
        low, high, *scale = domain.split(":")
        domain = Interval(convert(low), convert(high), bool(scale)) if scale in ([], ["log"]) else domain
    if isinstance(domain, Interval):
        low, high = convert(domain.low), convert(domain.high)
        if (
            all(type(bound) in (int, float) for bound in (low, high))
            and low < high
            and (low > 0 or not domain.log)
        ):
            return Interval(low, high, domain.log)
    elif isinstance(domain, list | tuple | range) and len(domain):
        choices = list(map(convert, domain))
        if all(isinstance(choice, int | float | str | None) for choice in choices):
            return {choice: choice for choice in choices}
        return dict(zip(number_duplicates(list(map(format_choice, choices))), choices, strict=True))
    raise InputError(
        f"{Option('search')} for {name} must be a list of values, LOW:HIGH with LOW < HIGH, "
        f"or LOW:HIGH:log with 0 < LOW < HIGH; got {domain!r}."
    )


def build_distributions(domains: Domains) -> dict[str, Any]:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    def build(domain: Interval | dict[Any, Any]) -> Any:
        if isinstance(domain, dict):
            return CategoricalDistribution(list(domain))
        low, high, log = domain
        is_integer = isinstance(low, int) and isinstance(high, int)
        return IntDistribution(int(low), int(high), log) if is_integer else FloatDistribution(low, high, log)

    return {name: build(domain) for name, domain in domains.items()}


def convert_params(domains: Domains, params: dict[str, Any]) -> dict[str, Any]:
    """Return the constructor's keywords for a trial's `params`."""
    return {k: domain[v] if isinstance(domain := domains[k], dict) else v for k, v in params.items()}
