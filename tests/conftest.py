import os

import pytest

# In every test, and in every process that one starts, the IR is checked after each pass.
os.environ.setdefault("TI_VERIFY_PASSES", "all")


@pytest.fixture(autouse=True, scope="session")
def own_gpu_locks(tmp_path_factory):
    """Tests take no turns on a GPU with those of other processes, or with real runs."""
    os.environ["TI_FLOWS_LOCK_DIR"] = str(tmp_path_factory.mktemp("locks"))
