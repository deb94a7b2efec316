"""The kinds of fault. Each draws its details from the case's generator."""

import errno
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import psutil

from support.soak.site import STEPS, Setup


class Fault:
    cases = 0
    cause = None  # A clear error must match this. If it is None, the run must not fail.
    kills_client = False
    twin_flags = None  # of a second run, if there is one

    def __init__(self, random):
        self.random, self.details = random, {}
        self.setup, self.flags, self.environment = Setup(), (), {}

    def is_possible(self, bench, run):
        """If not, the fault waits."""
        return True

    def strike(self, bench, run):
        """Called while the client is stopped, so that it cannot end meanwhile."""
        raise NotImplementedError

    def follow(self, bench, run):
        """Called once the client runs again."""

    def mend(self, bench):
        """Called once the client has ended."""

    def draw(self, name, *choices):
        self.details[name] = self.random.choice(choices)
        return self.details[name]

    def chance(self, probability):
        return self.random.random() < probability

    def pause(self, most_seconds):
        self.details["pause"] = round(self.random.uniform(0.1, most_seconds), 2)
        time.sleep(self.details["pause"])


def _embedded_prefect(run):
    """It is a fork of the command and has its command line, so it is known by its log."""
    for process in psutil.Process(run.process.pid).children():
        with suppress(OSError):  # psutil would leave out a file in another mount namespace.
            if Path(f"/proc/{process.pid}/fd/1").readlink().name == "prefect-embedded.log":
                return process
    return None


def _local_workers(run):
    """They are the children of the fork server, and have its command line."""
    forked = run.members("forkserver")
    with suppress(psutil.Error):
        return [each for each in forked if each.parent() in forked]
    return []


class Worker(Fault):
    """One worker or both are killed. On a local cluster, a nanny replaces them."""

    cases = 36

    def __init__(self, random):
        super().__init__(random)
        is_local = self.chance(0.25)
        self.setup = Setup(local_cluster=is_local, s3=not is_local and self.chance(0.15))
        self.count = self.draw("killed", 1, 1, 2)

    def is_possible(self, bench, run):
        return bench.dask or len(_local_workers(run)) == 2

    def strike(self, bench, run):
        workers = [each.process for each in bench.dask.workers] if bench.dask else _local_workers(run)
        assert len(workers) == 2
        for worker in self.random.sample(workers, self.count):
            worker.kill()

    def follow(self, bench, run):
        if bench.dask and self.count == 2:
            self.pause(1)
            bench.dask.start_what_is_missing()


class Scheduler(Fault):
    """The user's scheduler comes back soon or stays away. A local one is the run's own to replace."""

    cases = 30

    def __init__(self, random):
        super().__init__(random)
        self.setup = Setup(local_cluster=self.chance(0.3))
        self.is_for_good = not self.setup.local_cluster and self.draw("for good", False, False, True)
        if self.is_for_good:
            self.cause, self.flags = "Dask scheduler", ("--retries", 0)

    def is_possible(self, bench, run):
        return bench.dask or run.members("local_scheduler")

    def strike(self, bench, run):
        (bench.dask.scheduler.process if bench.dask else run.members("local_scheduler")[0]).kill()

    def follow(self, bench, run):
        if bench.dask and not self.is_for_good:
            self.pause(2)
            bench.dask.start_what_is_missing()


class Client(Fault):
    cases, kills_client = 40, True

    def __init__(self, random):
        super().__init__(random)
        own_servers = Setup(local_cluster=True, embedded_prefect=True)
        others = (Setup(local_cluster=True), own_servers, Setup(s3=True), Setup(mlflow_server=True))
        self.setup = random.choice(others) if self.chance(0.45) else Setup()

    def strike(self, bench, run):
        run.process.kill()


class Disk(Fault):
    """The disk of the home folder fills up, but for a few pages."""

    cases, cause = 42, "disk is full"

    def __init__(self, random):
        super().__init__(random)
        self.setup = Setup(local_cluster=True, embedded_prefect=True) if self.chance(0.12) else Setup()
        self.free_pages = self.draw("free pages", 0, 0, 0, 1, 3, 10, 30)

    def strike(self, bench, run):
        assert os.statvfs(bench.home).f_blocks < 20_000, "this is not the small disk"
        with (bench.home / "filler").open("wb", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 20))
            except OSError as error:
                assert error.errno == errno.ENOSPC
            filler.truncate(filler.tell() - 4096 * self.free_pages)

    def mend(self, bench):
        (bench.home / "filler").unlink()


class Damage(Fault):
    """A file of the work folder is damaged under the run, which may have it open."""

    cases, cause = 30, "damaged"

    def __init__(self, random):
        super().__init__(random)
        self.flags = ("--retries", 1)

    def is_possible(self, bench, run):
        return _cached_files(bench)

    def strike(self, bench, run):
        while not self._damage(bench, self.random.choice(_cached_files(bench))):
            pass

    def _damage(self, bench, path):
        if self.chance(0.1) and (checksum := path.with_name(f".{path.name}.crc32")).exists():
            path = checksum
        self.details["file"] = str(path.relative_to(bench.home))
        how = self.draw("damage", "flipped", "flipped", "zeroed", "cut", "emptied", "removed")
        with suppress(FileNotFoundError), path.open("r+b") as file:  # A worker may have removed it.
            content = file.read()
            at = file.seek(self.random.randrange(len(content)))
            if how == "flipped":
                file.write(bytes([content[at] ^ 1 << self.random.randrange(8)]))
            elif how == "zeroed":
                file.write(bytes(len(content[at : at + 4096])))
            elif how == "removed":
                path.unlink()
            else:
                file.truncate(at if how == "cut" else 0)
            return how != "zeroed" or any(content[at : at + 4096])
        return False


class DamageAtRest(Damage):
    """The client is killed, and a file that it leaves is damaged. The next run must mend that by itself."""

    cases, cause, kills_client = 20, None, True

    def strike(self, bench, run):
        run.process.kill()
        super().strike(bench, run)


class Lost(Fault):
    """The client is killed. Then the registry's database is away for a run, and Prefect's marker goes."""

    cases, kills_client = 10, True

    def __init__(self, random):
        super().__init__(random)
        self.setup = Setup(embedded_prefect=True)

    def strike(self, bench, run):
        run.process.kill()

    def follow(self, bench, run):
        run.assert_nothing_is_left()
        registry, runs = bench.home / "mlflow/mlflow.db", bench.home / "prefect/prefect.db"
        away = registry.rename(bench.home / "away.db")
        journal = [each.rename(bench.home / each.name) for each in registry.parent.glob("mlflow.db-*")]
        runs.with_name("migrated").unlink()
        backup = shutil.copy(runs, runs.with_suffix(".db.bak"))
        assert "mlflow.db is missing" in bench.train().finish(2).stderr
        assert backup.exists() and not registry.exists()
        away.rename(registry)
        for each in journal:
            each.rename(registry.with_name(each.name))


def _cached_files(bench):
    found = []
    for folder, _, names in os.walk(bench.home / "work"):
        for path in (bench.home / folder / name for name in names if not name.startswith(".")):
            with suppress(FileNotFoundError):
                found += [path] if path.stat().st_size else []
    return sorted(found)


class Away(Fault):
    """A server refuses connections or falls silent, for a while or until the run has ended."""

    server = title = ""
    impatient = {}  # noqa: RUF012 (settings that shorten the wait for a server that never comes back)

    def __init__(self, random):
        super().__init__(random)
        self.is_silent = self.draw("silent", False, False, False, True)
        self.is_for_good = self.draw("for good", False, True)
        if self.is_for_good:
            self.cause, self.flags, self.environment = self.title, ("--retries", 1), self.impatient

    def strike(self, bench, run):
        relay = getattr(bench.site, self.server)
        relay.fall_silent() if self.is_silent else relay.refuse()

    def follow(self, bench, run):
        if not self.is_for_good:
            self.pause(3)
            self.mend(bench)

    def mend(self, bench):
        getattr(bench.site, self.server).restore()


class S3(Away):
    cases, server, title = 24, "s3", "S3"
    impatient = {"AWS_MAX_ATTEMPTS": 1, "FSSPEC_S3": '{"config_kwargs": {"read_timeout": 2}}'}  # noqa: RUF012

    def __init__(self, random):
        super().__init__(random)
        self.setup = Setup(s3=True)


class Prefect(Away):
    cases, server, title = 28, "prefect", "Prefect server"
    impatient = {"PREFECT_CLIENT_MAX_RETRIES": 1, "PREFECT_API_REQUEST_TIMEOUT": 5}  # noqa: RUF012

    def __init__(self, random):
        super().__init__(random)
        if self.is_for_good and not self.is_silent and self.chance(0.25):
            self.setup = Setup(embedded_prefect=True)

    def is_possible(self, bench, run):
        return not self.setup.embedded_prefect or _embedded_prefect(run)

    def strike(self, bench, run):
        if run.step == "start":  # A run does not begin without its server, and says so at once.
            self.cause = self.title
        if self.setup.embedded_prefect:
            _embedded_prefect(run).kill()
        else:
            super().strike(bench, run)


class Mlflow(Away):
    cases, server, title = 24, "mlflow", "MLflow"
    impatient = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": 0, "MLFLOW_HTTP_REQUEST_TIMEOUT": 5}  # noqa: RUF012

    def __init__(self, random):
        super().__init__(random)
        self.setup = Setup(mlflow_server=True)


class Twin(Fault):
    """A second run of the same name starts, with the same settings or with another seed."""

    cases = 26

    def __init__(self, random):
        super().__init__(random)
        self.setup = Setup(mlflow_server=self.chance(0.25))
        self.twin_flags = self.draw("twin's flags", (), ("--seed", 1))

    def strike(self, bench, run):
        """The twin catches up before the first run goes on, or else they would seldom meet in a step."""
        self.twin = bench.train(*self.twin_flags)
        self.twin.wait_for_step(min(run.step, "register", key=STEPS.index), seconds=15)


KINDS = {
    "worker": Worker,
    "scheduler": Scheduler,
    "client": Client,
    "disk": Disk,
    "damage": Damage,
    "damage-at-rest": DamageAtRest,
    "lost": Lost,
    "s3": S3,
    "prefect": Prefect,
    "mlflow": Mlflow,
    "twin": Twin,
}
