import pandas as pd
import pytest


@pytest.fixture
def frame():
    return pd.DataFrame({"id": range(300), "part": [n % 3 for n in range(300)], "text": [f"é{n}" for n in range(300)]})
