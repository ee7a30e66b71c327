"""The tabular models in river's pipelines and its evaluation.

python examples/with_river.py
"""

from river import compose, datasets, evaluate, metrics

from aso_ray.river import Classifier, Regressor

pipeline = compose.Discard("is_popular") | Classifier()
print(evaluate.progressive_val_score(datasets.Phishing(), pipeline, metrics.Accuracy()))

regressor = compose.Discard("ordinal_date") | Regressor()
print(evaluate.progressive_val_score(datasets.TrumpApproval(), regressor, metrics.MAE()))
