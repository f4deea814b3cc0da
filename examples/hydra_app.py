"""python examples/hydra_app.py data.root=FOLDER data.num_workers.train=2 trainer.max_epochs=1"""

import hydra
from _model import TinyNet


@hydra.main(".", "hydra_app", version_base="1.3")
def main(config):
    data = hydra.utils.instantiate(config.data)
    hydra.utils.instantiate(config.trainer).fit(TinyNet(data.num_classes), datamodule=data)
    print(data)


if __name__ == "__main__":
    main()
