import numpy as np
import pandas

from tests.support import command, numbered_frames, train, write_video


def test_actors_embed_the_files_as_one_process_does(cluster, tmp_path):
    train("demo", run := tmp_path / "run", "max_samples=80")
    for number in range(5):
        write_video(tmp_path / "clips" / f"{number}.mp4", numbered_frames(3 + number, 9 * number))
    (tmp_path / "clips" / "2.mp4").write_bytes(b"broken")

    def embedded(name, *settings):
        result = command("embed", run, tmp_path / "clips", *settings, "--out", tmp_path / name)
        assert result.returncode == 0, result.stderr
        assert ("Using 2 actors" in result.stderr) == bool(settings)
        return pandas.read_parquet(tmp_path / name)

    here, spread = (
        embedded("a.parquet"),
        embedded("b.parquet", f"cluster.address={cluster.address}"),
    )
    exact, found = (np.stack(table.pop("features")) for table in (here, spread))
    assert spread.equals(here) and len(here) == 20 and exact.std(axis=0).max() > 0.01
    np.testing.assert_allclose(found, exact, atol=1e-5)
