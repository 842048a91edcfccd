import pytest


@pytest.fixture(scope="session", autouse=True)
def gpu():
    if not pytest.importorskip("torch", reason="needs torch and a GPU").cuda.is_available():
        pytest.skip("needs a GPU")
