"""Videos and folders of images as streams of frames."""
