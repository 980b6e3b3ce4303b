import contextlib
import shutil

import pytest

from tests.daemon.harness import Mesh, Namespace, wait_measured


@pytest.fixture
def mesh(tmp_path):
    with contextlib.closing(Mesh(tmp_path)) as mesh:
        yield mesh


@pytest.fixture(scope="session")
def trio(tmp_path_factory):
    """Three settled daemons, for tests that change nothing."""
    with contextlib.closing(Mesh(tmp_path_factory.mktemp("trio"))) as mesh:
        a = mesh.start(
            "a", "--tag=role=web", "--tag=zone=1", f"--metrics={mesh.new_host()}:{mesh.new_port()}"
        )
        b = mesh.start("Bee", "--tag=role=db", "--tag=zone=1", join=a)
        c = mesh.start("c", "--tag=role=db", '--tag=note=<b> "x" \\ y', join=a)
        wait_measured(a, b, c)
        yield a, b, c


@pytest.fixture
def new_namespace():
    for program in ("ip", "nft", "setpriv", "unshare"):
        if not shutil.which(program):
            pytest.skip(f"needs the {program} program")
    with contextlib.ExitStack() as stack:

        def create():
            try:
                return stack.enter_context(contextlib.closing(Namespace()))
            except PermissionError:
                pytest.skip("needs root, for network namespaces")

        yield create


@pytest.fixture
def namespace(new_namespace):
    """The whole test runs in a namespace that has only its own loopback."""
    with new_namespace() as namespace:
        yield namespace
