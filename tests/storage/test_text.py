"""Text reads the same however it was saved."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wamprobe_gym.storage.documents import read_text

NAMES = st.lists(st.sampled_from(["modèle", "Größe", "x", "naïve café", "0,5", "run – 2", "50 µm"]), min_size=1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@given(names=NAMES, ending=st.sampled_from(["\n", "\r\n", "\r"]))
def test_text_reads_back(tmp_path_factory, encoding, names, ending):
    path, lines = tmp_path_factory.getbasetemp() / "table.csv", ["model;value", *(f"{name};1" for name in names)]
    path.write_bytes(ending.join(lines).encode(encoding))
    assert read_text(path) == "\n".join(lines)


def test_a_character_past_the_first_megabyte_is_kept(tmp_path):
    text = "a,1\n" * 300_000 + "模型,2\n"
    (tmp_path / "long.csv").write_text(text, encoding="utf-8")
    assert read_text(tmp_path / "long.csv") == text
