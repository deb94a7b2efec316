"""What a user who follows the manual is likely to get wrong is refused at once."""

import pytest
from support.runs import train

from chunkwise.pipeline import InputError


def test_a_work_folder_in_a_missing_bucket_is_named_and_not_retried(s3, source):
    with pytest.raises(InputError, match="bucket of the work folder s3://buckett/work does not exist"):
        train(source, work_dir="s3://buckett/work")
