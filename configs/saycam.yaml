# Patel et al., section 5.2, on child S of SAYCam. Every value is the paper's unless marked.
# data.path holds the head-camera videos; data.probe_path is Labeled S, a folder for each class.
extends: ucf101
data: {fps: 5}  # ours
evaluate: {probe_iterations: 25, clip_frames: 1}
