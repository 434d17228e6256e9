"""fsspec's own suite for the conventions of copy, get, put, open and pipe."""

import pytest
from fsspec.tests import abstract


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self, fs):
        return fs

    @pytest.fixture
    def fs_path(self):
        return "bkt"

    @pytest.fixture
    def supports_empty_directories(self, request):
        # `mkdir` makes a directory that lasts. One that `put` only implied goes with its last file, and this
        # test alone expects otherwise of a filesystem with empty directories. It runs with its other expectation.
        return request.node.name != "test_put_directory_without_files_with_same_name_prefix"


class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass
