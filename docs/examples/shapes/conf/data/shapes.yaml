_target_: shapes.data.ShapesDataModule
side: 32
classes: 3
batch_size: 32
