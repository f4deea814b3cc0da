import warnings

import pytest

from lit_loaders import ImageDataModule, LoaderWarning
from lit_loaders._base.notices import Notice, Notifier
from tests.support import make_folder

ODD = Notice.warning("odd", "It is odd.")


def test_a_notice_is_shown_once_with_its_first_subject(recwarn):
    notifier = Notifier()
    notifier.show(ODD, "a.jpg")
    notifier.show(ODD, "b.jpg")
    assert [(warning.category, str(warning.message)) for warning in recwarn] == [(LoaderWarning, "a.jpg: It is odd.")]


def test_the_level_chooses_between_the_log_and_a_warning(recwarn, caplog):
    Notice.logged("note", "A note.\x1b").emit()
    Notice.fault("wrong", "It is wrong.").emit()
    assert caplog.messages == ["A note.\\x1b"]
    assert [str(warning.message) for warning in recwarn] == ["It is wrong."]


def test_muted_and_captured_notices_are_not_emitted(recwarn):
    notifier = Notifier()
    notifier.mute("dull")
    notifier.show(Notice.warning("dull", "It is dull."))
    with notifier.capture() as captured:
        notifier.show(ODD)
    notifier.show(ODD)
    assert captured == [ODD]
    assert not recwarn


def test_users_can_filter_our_warnings_by_their_class(tmp_path):
    one_class = make_folder(tmp_path / "ants", ["ant"], 4)
    with pytest.warns(LoaderWarning, match="single class"):
        ImageDataModule(one_class, valid_fraction=0).setup()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", LoaderWarning)
        ImageDataModule(one_class, valid_fraction=0).setup()
