import pickle

import pytest
from pyarrow import dataset, fs

from logitmill import Error, LogisticRegression
from logitmill.sources import files, row_groups
from tests.streaming import bits, make_table, write

SECRET = "dummysecretkey"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(make_table(100_000, levels=5), tmp_path_factory.mktemp("remote") / "a.parquet", row_group_size=30_000)


@pytest.fixture
def s3(path, monkeypatch):
    """Gives the URI of a key on a server of our own, on loopback."""
    keys = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": SECRET, "DEFAULT_REGION": "us-east-1"}
    for name, value in (keys | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = f"scheme=http&region=us-east-1&endpoint_override=127.0.0.1:{server.get_host_and_port()[1]}"

    def uri(key):
        return f"s3://dummy:{SECRET}@bucket/{key}?{options}"

    try:
        remote, _ = fs.FileSystem.from_uri(uri("data") + "&allow_bucket_creation=true")
        remote.create_dir("bucket")
        for key, content in (("data/a.parquet", path.read_bytes()), ("cut.parquet", path.read_bytes()[:999])):
            with remote.open_output_stream(f"bucket/{key}") as file:
                file.write(content)
        yield uri
    finally:
        server.stop()


def test_s3_gives_the_local_fit_and_no_key_is_kept_or_shown(s3, path, tmp_path):
    model = LogisticRegression(checkpoint=tmp_path).fit(s3("data"), "y")
    assert bits(model) == bits(LogisticRegression().fit(path, "y"))
    model.save(tmp_path / "model")
    for content in (pickle.dumps(model), *(file.read_bytes() for file in tmp_path.iterdir())):
        assert SECRET.encode() not in content
    for key in ("cut.parquet", "absent.parquet"):
        with pytest.raises(Error, match=f"s3://bucket/{key}") as error:
            model.predict(s3(key))
        assert SECRET not in str(error.value)


@pytest.mark.parametrize(("fails", "recovers"), [(lambda call: call % 2 == 1, True), (lambda call: call > 1, False)])
def test_passing_faults_are_retried_and_lasting_ones_are_named(path, monkeypatch, fails, recovers):
    calls = []

    class Flaky(fs.FSSpecHandler):
        def open_input_file(self, name):
            calls.append(name)
            if fails(len(calls)):
                raise ConnectionResetError("reset by peer")
            return super().open_input_file(name)

    for module in (files, row_groups):
        monkeypatch.setattr(module, "RETRY_DELAYS", (0, 0, 0, 0))
    flaky = fs.PyFileSystem(Flaky(pytest.importorskip("fsspec").filesystem("file")))
    data = dataset.dataset(str(path), filesystem=flaky, schema=dataset.dataset(path).schema)
    monkeypatch.setattr("logitmill.sources.opening._is_plain_parquet", lambda given: given is data)
    if recovers:
        assert bits(LogisticRegression().fit(data, "y")) == bits(LogisticRegression().fit(path, "y"))
        assert len(calls) >= 4  # The footer and the rows, each twice.
    else:
        with pytest.raises(Error, match=r"a\.parquet.*reset by peer"):
            LogisticRegression().fit(data, "y")
