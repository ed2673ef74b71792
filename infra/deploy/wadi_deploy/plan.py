"""Chooses the stacks' parameters: what was asked for, else what the stack has, else a safe default."""

import re
import secrets
from dataclasses import dataclass, field

from wadi_local import SetupError

from . import templates
from .templates import Parameters

ANYWHERE = "0.0.0.0/0"
BUDGET_PARAMETERS = ("MonthlyBudget", "BudgetEmail")
CHOSEN_HERE = ("BrokerName", "HostedZoneId", "CertificateBucket")
FIXED_BY_A_LAKE = ("Lake", "IcebergCatalog", "IcebergNamespace")
_LABEL = "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"


@dataclass(frozen=True)
class Wishes:
    settings: Parameters = field(default_factory=dict)
    domain: str | None = None
    has_own_certificate: bool = False


@dataclass(frozen=True)
class Plan:
    main: Parameters
    """Every parameter of template.yaml. The image, the zone and the bucket are filled in as they come to exist."""
    world: Parameters
    """Every parameter of global.yaml."""

    @property
    def has_front(self) -> bool:
        return self.main["FrontMode"] != "none"

    @property
    def needs_global_stack(self) -> bool:
        return bool(self.world["Domain"]) or self.world["MonthlyBudget"] != "0"


def choose(wishes: Wishes, old_main: Parameters, old_world: Parameters, has_function_urls: bool) -> Plan:
    """The old parameters are empty for a stack that does not exist."""
    main_template, world_template = templates.load(templates.MAIN), templates.load(templates.GLOBAL)
    main, world = templates.defaults(main_template), templates.defaults(world_template)
    for name in wishes.settings:
        if name in CHOSEN_HERE or not (name in main or name in BUDGET_PARAMETERS):
            known = ", ".join(sorted({*main, *BUDGET_PARAMETERS} - {*CHOSEN_HERE}))
            raise SetupError(f"{name!r} is not a parameter that --set takes: choose from {known}")
    asked = {name: value for name, value in wishes.settings.items() if name in main}
    main |= {name: value for name, value in old_main.items() if name in main} | asked
    world |= {name: value for name, value in (old_world | wishes.settings).items() if name in world}
    _choose_name(wishes.domain, world)
    _keep_the_lake(old_main, main)

    if main["BrokerName"] and not world["Domain"] and main["FrontMode"] != "none":
        raise SetupError("the stack's BrokerName is in a zone that this script did not make: give --domain")
    suggested = {}
    if not old_main:
        mode = "on-demand" if world["Domain"] else "always-on" if main["AllowedCidr"] else "none"
        suggested = {"FrontMode": mode, "Authentication": "true", "Http": str(has_function_urls).lower()}
    main |= suggested | asked
    if main["FrontMode"] == "none":
        _drop_the_name(wishes, asked, main, world)
    elif world["Domain"]:
        if not main["BrokerName"]:
            main |= {"Certificate": "acme", "PublicCidr": "" if main["AllowedCidr"] else ANYWHERE} | asked
        main["BrokerName"] = world["BrokerName"]
    elif main["FrontMode"] == "on-demand" or main["PublicCidr"] or wishes.has_own_certificate:
        raise SetupError("a front that sleeps, is public or has a certificate needs a name: give --domain")
    if wishes.has_own_certificate:
        main["Certificate"] = "own"
    if not old_main.get("FrontSecret") and "FrontSecret" not in asked:
        main["FrontSecret"] = secrets.token_hex(32)
    if main["Http"] == "true" and not has_function_urls:
        raise SetupError("this region has no Lambda function URLs: add --set Http=false")

    pending = {"FrontImage": "image", "HostedZoneId": "ZONE", "CertificateBucket": "bucket"}
    # A secret is shown masked even if it is empty.
    pending |= {"IcebergCatalogOptions": asked.get("IcebergCatalogOptions", "")}
    templates.check(main_template, main | pending)
    templates.check(world_template, world)
    return Plan(main, world)


def _choose_name(domain: str | None, world: Parameters) -> None:
    if domain is None:
        return
    domain = domain.lower().removesuffix(".")
    if not re.fullmatch(rf"{_LABEL}(\.{_LABEL})+", domain) or len(domain) > 230:
        raise SetupError(f"--domain {domain!r} is not a DNS name: give one like wadi.example.com, in ASCII")
    if world["Domain"] not in ("", domain):
        raise SetupError(f"the broker is under {world['Domain']}: to move it, first deploy with --front-mode none")
    if not world["Domain"]:
        # Whoever knows the name can wake the front.
        world |= {"Domain": domain, "BrokerName": f"b{secrets.token_hex(8)}.{domain}"}


def _keep_the_lake(old_main: Parameters, main: Parameters) -> None:
    for name in FIXED_BY_A_LAKE if old_main.get("Lake", "none") != "none" else ():
        if main[name] != old_main[name]:
            raise SetupError(
                f"{name} must stay {old_main[name]}, since the stack's tables may hold the only copy of its records: "
                "to stop writing a table, set wadi.lake=off on its topic"
            )


def _drop_the_name(wishes: Wishes, asked: Parameters, main: Parameters, world: Parameters) -> None:
    """The zone is a standing charge, which a stack without a front must not have."""
    unused = {"BrokerName": "", "HostedZoneId": "", "Certificate": "none", "PublicCidr": "", "FrontImage": ""}
    wished = [name for name, off in unused.items() if asked.get(name, off) != off]
    wished += ["--domain"] * (wishes.domain is not None) + ["--certificate"] * wishes.has_own_certificate
    if wished:
        raise SetupError(f"{wished[0]} has no effect without a front: add --front-mode on-demand or always-on")
    main |= unused
    world |= {"Domain": "", "BrokerName": "", "ParentZoneId": "", "WakeFunction": "", "LookupCode": ""}
