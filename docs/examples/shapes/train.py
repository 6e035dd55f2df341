import hydra
import torch


@hydra.main("conf", "train", version_base=None)
def train(config):
    torch.manual_seed(0)
    data, model = hydra.utils.instantiate(config.data), hydra.utils.instantiate(config.model)
    data.setup("fit")
    optimizer = model.configure_optimizers()
    for _ in range(config.epochs):
        for batch in data.train_dataloader():
            optimizer.zero_grad()
            model.training_step(batch).backward()
            optimizer.step()
    torch.save({"state_dict": model.state_dict(), "epoch": config.epochs}, config.checkpoint)


if __name__ == "__main__":
    train()
