import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import fastbayes as fb
from tests.saved import FOLDER, FRAME, LABELS, OBJECTS, answers, gaussian


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fb"


def reloaded(obj, path):
    fb.save(obj, path)
    return fb.load(path)


@pytest.mark.kernels
@pytest.mark.parametrize("name", OBJECTS)
def test_files_of_earlier_releases_open(name):
    expected = json.loads((FOLDER / f"{name}.json").read_text())
    for obj in (fb.load(FOLDER / f"{name}.fb"), pickle.loads((FOLDER / f"{name}.pickle").read_bytes())):
        assert answers(obj)["labels"] == expected["labels"]
        assert_allclose(answers(obj)["numbers"], expected["numbers"], rtol=1e-9, atol=1e-12)


def test_every_public_estimator_has_a_saved_file():
    public = {value for value in vars(fb).values() if isinstance(value, type) and issubclass(value, BaseEstimator)}
    assert public - {fb.GenerativeClassifier} <= {type(fb.load(file)) for file in FOLDER.glob("*.fb")}


@pytest.mark.parametrize("name", OBJECTS)
def test_a_round_trip_changes_no_bit(name, path):
    obj = OBJECTS[name]()
    for twin in (reloaded(obj, path), pickle.loads(pickle.dumps(obj))):
        assert answers(twin) == answers(obj)
        assert vars(twin).keys() == vars(obj).keys()
    assert b"fastbayes." not in pickle.dumps(obj)


def test_a_loaded_model_goes_on_learning(path):
    resumed = reloaded(fb.GaussianClassifier().partial_fit(FRAME[:40], LABELS[:40]), path).partial_fit(
        FRAME[40:], LABELS[40:]
    )
    assert_allclose(resumed.covariances_, gaussian().covariances_)


@pytest.mark.parametrize("random_state", [np.random.default_rng(1), np.random.RandomState(1), np.int64(1)])
def test_unfitted_objects_keep_their_parameters(path, random_state):
    rule = fb.RejectOption(
        fb.GaussianClassifier(priors=pd.Series({"y": 0.2, "x": 0.3, "é": 0.5})), rate=0.3, random_state=random_state
    )
    assert reloaded(rule, path).fit(FRAME, LABELS).threshold_ == rule.fit(FRAME, LABELS).threshold_


def test_a_frozen_model_and_a_labelled_loss(path):
    loss = pd.DataFrame([[0, 1], [3, 0], [2, 0]], ["é", "x", "y"], ["go", "stop"])
    rule = fb.MinimumRisk(FrozenEstimator(gaussian()), loss)
    assert_array_equal(reloaded(rule, path).fit(FRAME, LABELS).predict(FRAME), rule.fit(FRAME, LABELS).predict(FRAME))


def test_a_foreign_estimator_is_refused_by_name_and_the_old_file_stays(path):
    fb.save(gaussian(), path)
    before, rule = path.read_bytes(), fb.MinimumRisk(LogisticRegression()).fit(FRAME, LABELS)
    with pytest.raises(ValueError, match=r"LogisticRegression.*pickle"):
        fb.save(rule, path)
    assert path.read_bytes() == before
    assert_array_equal(pickle.loads(pickle.dumps(rule)).predict(FRAME), rule.predict(FRAME))


def test_a_full_disk_leaves_the_old_file_and_no_other(path, monkeypatch):
    def fail(*_, **__):
        raise OSError("No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(OSError, match="No space"):
        fb.save(gaussian(), path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_cut_and_foreign_files(path):
    whole = (FOLDER / "gaussian_full.fb").read_bytes()
    for content in (b"", b"a,b\n1,2\n", pickle.dumps(gaussian()), whole[:50], whole[: len(whole) // 2], whole[:-1]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="cut short, damaged, or not a file from"):
            fb.load(path)
    with path.open("wb") as file:
        np.savez(file, means=np.zeros(3))
    with pytest.raises(ValueError, match="not a whole file from"):
        fb.load(path)


def test_a_changed_byte_is_noticed_or_harmless(path):
    whole, rng = (FOLDER / "minimum_risk.fb").read_bytes(), np.random.default_rng(0)
    expected = answers(fb.load(FOLDER / "minimum_risk.fb"))
    for place in rng.integers(len(whole), size=200):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :])
        try:
            obj = fb.load(path)
        except ValueError:
            continue
        assert answers(obj) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{"format": 1', '{"format": 3', "format version 3.*Upgrade"),
        ("GaussianClassifier", "warmup", "which this release does not have"),
        ('["n_columns", 3]', '["n_columns", 400]', "shape"),
    ],
)
def test_an_edited_document(path, old, new, message):
    with zipfile.ZipFile(FOLDER / "gaussian_full.fb") as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old.encode(), new.encode()))
    with pytest.raises(ValueError, match=message):
        fb.load(path)
