from connectra._utils import version


def test_source_digest_changes_with_code_but_not_line_endings(tmp_path, monkeypatch):
    monkeypatch.setattr(version, "__file__", str(tmp_path / "_utils" / "version.py"))
    digests = []
    for source in (b"x = 1\n", b"x = 1\r\n", b"x = 2\n"):
        (tmp_path / "module.py").write_bytes(source)
        digests.append(version.get_source_digest.__wrapped__())
    assert digests[0] == digests[1] != digests[2]
