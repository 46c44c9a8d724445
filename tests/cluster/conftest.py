import pytest

from tests.support.s3_server import BucketFolder, proxy_to


@pytest.fixture
def s3(s3_port):
    return BucketFolder(s3_port)


@pytest.fixture
def proxy(s3_port):
    with proxy_to(s3_port) as started_proxy:
        yield started_proxy
