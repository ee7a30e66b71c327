# ASO and SimCLR on two actors. It runs as it is, on made-up video.
# For footage of your own, extend `video` instead and set data.path.
extends: demo
cluster: {actors: 2}
