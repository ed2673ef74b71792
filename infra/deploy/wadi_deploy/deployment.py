"""The steps of a deployment, in order. Each is safe to repeat, so a run that stopped anywhere is simply run again."""

import shlex
from pathlib import Path
from typing import Any

from wadi_local import SetupError

from . import artifacts, clients, domain, plan, progress, templates
from .artifacts import CODE_PREFIX, Bucket, Repository
from .plan import Plan, Wishes
from .stacks import Stack
from .templates import Parameters

GLOBAL_REGION = "us-east-1"
WAKE_PROGRAM = "wadi-wake-function"
SIDECAR_ADDRESS = "127.0.0.1:9092"


def _lake_variables(main: Parameters, outputs: Parameters) -> Parameters:
    variables = {"WADI_DATA_LAKE": outputs["DataLake"], "WADI_LAKE_FORMAT": main["Lake"]}
    if main["Lake"] == "iceberg":
        variables["WADI_ICEBERG_NAMESPACE"] = main["IcebergNamespace"]
        if main["IcebergCatalog"] != "engine":
            variables["WADI_ICEBERG_CATALOG"] = main["IcebergCatalog"]
    return variables


class Deployment:
    def __init__(self, session: Any, name: str) -> None:
        self._session, self._region = session, session.region_name
        self._main = Stack(session, self._region, name)
        self._artifacts = Stack(session, self._region, f"{name}-artifacts")
        self._world = Stack(session, GLOBAL_REGION, f"{name}-{self._region}-global")

    def _old_world(self) -> Parameters:
        # Other partitions, such as GovCloud, cannot reach that region.
        is_reachable = self._session.get_partition_for_region(self._region) == "aws"
        return self._world.parameters() if is_reachable else {}

    def deploy(self, wishes: Wishes, certificate: bytes | None, prebuilt: Path | None) -> tuple[Plan, Path]:
        """Returns what was deployed, and the `wadi` command."""
        old_main, old_world = self._main.parameters(), self._old_world()
        chosen = plan.choose(wishes, old_main, old_world, self._main.knows_type("AWS::Lambda::Url"))
        main, world = chosen.main, chosen.world
        if main["Certificate"] == "own" and old_main.get("Certificate") != "own" and not certificate:
            raise SetupError("Certificate=own needs the certificate: give --certificate FILE")
        if world["Domain"] and not old_world.get("Domain"):
            world["ParentZoneId"] = domain.find_parent_zone(self._session, world["Domain"])

        # Nothing is changed in the account until all is built.
        image = artifacts.build_image() if chosen.has_front and "FrontImage" not in wishes.settings else None
        built = prebuilt or artifacts.build_programs()
        template = templates.load(templates.MAIN)
        programs = {Path(function["CodeUri"]).name for function in templates.functions(template)}
        archives = {name: artifacts.zip_function(built / "lambda" / name) for name in sorted(programs)}
        if not (wadi := built / "release/wadi").is_file():
            raise SetupError(f"{wadi} does not exist: build it with `cargo build --release --package wadi`")

        stores = self._artifacts.deploy(templates.load(templates.ARTIFACTS), {})
        bucket, repository = self._bucket(self._artifacts), Repository(self._session, stores["Repository"])
        keys = {name: bucket.put_code(archive) for name, archive in archives.items()}
        for function in templates.functions(template):
            function["CodeUri"] = f"s3://{bucket.name}/{keys[Path(function['CodeUri']).name]}"
        if main["Http"] == "false":
            templates.drop_function_url(template)
        if image:
            main["FrontImage"] = repository.push(image)
        if chosen.has_front:
            artifacts.create_ecs_role(self._session)
        if world["Domain"]:
            main |= {"HostedZoneId": self._make_zone(world, old_main), "CertificateBucket": bucket.name}
        certificate_key = f"tls/{main['Certificate']}/{main['BrokerName']}.pem"
        if certificate:
            bucket.put(certificate_key, certificate)

        outputs = self._main.deploy(template, main)
        # It may be asleep, and nothing will wake it any more.
        if main["FrontMode"] == "always-on" and old_world.get("WakeFunction"):
            self._session.client("ecs").update_service(**self._service(outputs), desiredCount=1)
        if not world["Domain"]:
            self._reset_zone(old_world)
        if chosen.needs_global_stack:
            self._finish_global_stack(world, outputs.get("WakeFunction", ""), archives[WAKE_PROGRAM])
        elif old_world:
            self._delete(self._world)
        bucket.prune(CODE_PREFIX, keys.values())
        bucket.prune("tls/", [certificate_key])
        if main["FrontImage"] != old_main.get("FrontImage", ""):
            repository.prune([main["FrontImage"], old_main.get("FrontImage", "")] if chosen.has_front else [])
        return chosen, wadi

    def _bucket(self, stack: Stack) -> Bucket:
        return Bucket(self._session, stack.region, stack.outputs()["Bucket"])

    def _make_zone(self, world: Parameters, old_main: Parameters) -> str:
        outputs = self._world.outputs()
        if "HostedZoneId" not in outputs:
            outputs = self._world.deploy(templates.load(templates.GLOBAL), world)
        if old_main.get("BrokerName") != world["BrokerName"]:
            domain.wait_until_it_resolves(world["BrokerName"], outputs["NameServers"])
        return outputs["HostedZoneId"]

    def _reset_zone(self, old_world: Parameters) -> None:
        if old_world.get("Domain") and (zone_id := self._world.outputs().get("HostedZoneId")):
            domain.reset_zone(self._session, zone_id, old_world["BrokerName"])

    def _finish_global_stack(self, world: Parameters, wake_function: str, archive: bytes) -> None:
        key = self._bucket(self._world).put_code(archive) if wake_function else ""
        world |= {"WakeFunction": wake_function, "LookupCode": key}
        self._world.deploy(templates.load(templates.GLOBAL), world)
        self._bucket(self._world).prune(CODE_PREFIX, [key])

    @staticmethod
    def _service(outputs: Parameters) -> Parameters:
        return {"cluster": outputs["FrontCluster"], "service": outputs["FrontService"]}

    def _private_address(self, outputs: Parameters) -> str:
        ecs, cluster = self._session.client("ecs"), outputs["FrontCluster"]
        if not (arns := ecs.list_tasks(cluster=cluster)["taskArns"]):
            progress("the front's service is stopped, so the configuration is for a front beside your application")
            return SIDECAR_ADDRESS
        details = ecs.describe_tasks(cluster=cluster, tasks=arns[:1])["tasks"][0]["attachments"][0]["details"]
        return next(f"{detail['value']}:9092" for detail in details if detail["name"] == "privateIPv4Address")

    def introduce(self, chosen: Plan, program: Path, folder: Path, user: str) -> str:
        """Makes the first user and the clients' files, tries them if it can, and returns what to tell the operator."""
        main, outputs = chosen.main, self._main.outputs()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        variables = {"AWS_REGION": self._region, "WADI_STORAGE_ENGINE": outputs["StorageEngine"]}
        wadi = clients.Wadi(program, folder, variables)
        login = clients.first_user(wadi, folder, user) if "true" in (main["Authentication"], main["Http"]) else None
        address = outputs.get("BootstrapServers") or (
            self._private_address(outputs) if chosen.has_front else SIDECAR_ADDRESS
        )
        configuration = clients.write_configurations(folder, address, main, login)

        wake = ["wake", "--client-config", str(folder / clients.WADI_FILE)]
        notes = [f"This is {folder / clients.LIBRDKAFKA_FILE}. {clients.JAVA_FILE} is beside it."]
        if login and login[1] == clients.UNKNOWN_PASSWORD:
            notes.append("The broker has users already, so none was made: fill in a name and a password.")
        elif main["PublicCidr"] == plan.ANYWHERE:
            progress(
                f"trying the login in {folder / clients.LOGIN_FILE}; if its password has changed, delete that file"
            )
            progress(wadi.run(*wake).strip())
        if main["FrontMode"] == "on-demand":
            notes.append(f"To wake the broker and wait for it: {shlex.join([str(program), *wake])}")
        if not chosen.has_front:
            front = (
                f"wadi-lambda-front --function {outputs['BrokerFunction']} --authentication {main['Authentication']}"
            )
            notes.append(f"Run this beside your application: AWS_REGION={self._region} {front}")
            notes.append(f"It needs the policy {outputs['FrontPolicy']}")
        if "HttpUrl" in outputs:
            notes.append(f"HTTP clients: {outputs['HttpUrl']} with the login in {folder / clients.LOGIN_FILE}")
        for output, variable in ("TriggerFunction", "TRIGGER_FUNCTION"), ("AllowedTargets", "ALLOWED_TARGETS"):
            variables |= {f"WADI_{variable}": outputs[output]} if output in outputs else {}
        if "DataLake" in outputs:
            variables |= _lake_variables(main, outputs)
            notes.append(f"Tables go to {outputs['DataLake']}, and {outputs['AnalystPolicy']} lets a person read them")
        if "AthenaWorkGroup" in outputs:
            notes.append(f"Athena: the workgroup {outputs['AthenaWorkGroup']}, the database {main['IcebergNamespace']}")
        exports = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
        notes.append(f"For the operator's commands, such as `wadi user`: export {exports}")
        return "".join(f"# {note}\n" for note in notes) + configuration

    def remove(self) -> str:
        """Deletes all but the table, the buckets and Glue's databases, and returns what to tell the operator."""
        outputs, old_world = self._main.outputs(), self._old_world()
        kept = " and ".join(outputs[name] for name in ("StorageEngine", "DataLake") if name in outputs)
        # Said now too, since a later run could not tell.
        if kept:
            progress(f"keeping {kept}")
        # The front parks its name as it stops, so its zone goes after it.
        self._main.delete()
        if old_world:
            self._reset_zone(old_world)
            self._delete(self._world)
        self._delete(self._artifacts)
        return f"The data is kept, and still billed: {kept}\n" if kept else f"There is no stack {self._main.name}.\n"

    def _delete(self, stack: Stack) -> None:
        if stack.outputs():
            self._bucket(stack).empty()
        stack.delete()
