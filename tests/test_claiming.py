"""Who may take a sweep's folder."""

import os

import pytest

from timeline_analyzer.core.errors import InputError
from timeline_analyzer.store.sweep import SweepFolder


def test_what_a_kill_left_of_the_first_record_is_removed(tmp_path):
    (tmp_path / ".sweep.json.4242").write_text("{")
    with SweepFolder(tmp_path).claimed():
        assert os.listdir(tmp_path) == [".lock"]


def test_a_sweep_that_is_writing_its_first_record_is_left_alone(tmp_path):
    with SweepFolder(tmp_path).claimed():
        (tmp_path / ".sweep.json.4242").write_text("{")
        with pytest.raises(InputError, match="another sweep is running"), SweepFolder(tmp_path).claimed():
            pass
        assert (tmp_path / ".sweep.json.4242").exists()


def test_a_users_file_of_a_like_name_is_foreign(tmp_path):
    (tmp_path / ".sweep.json.old").write_text("{")
    with pytest.raises(InputError, match="holds other files"), SweepFolder(tmp_path).claimed():
        pass
