# A table, with ASO on two actors. Set data.path to a file that the head can see.
# Actors show the machinery; `method.name=sgd cluster.actors=auto` is far faster on so small a model.
extends: table
batch_size: 16
method: {name: aso, window: 4}
cluster: {actors: 2, threads: 1}
