"""A folder of images rewritten as each other kind of source. KINDS maps a kind to its writer."""

import io
import os
import tarfile
import zipfile


def files_of(root):
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in sorted(root.rglob("*.jpg"))}


def write_lmdb(path, records):
    import lmdb

    with lmdb.open(str(path), map_size=1 << 26) as environment, environment.begin(write=True) as transaction:
        for key, value in records.items():
            transaction.put(key.encode(), value)
    return path


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def write_zip(path, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def write_shards(folder, root):
    for label, name in enumerate(sorted(os.listdir(root))):
        members = {}
        for file, data in files_of(root / name).items():
            members |= {f"{name}{file}": data, f"{name}{file[:-4]}.cls": b"%d" % label}
        write_tar(folder / f"shard-{label:03}.tar", members)
    return f"{folder}/shard-{{000..002}}.tar"


def hugging_face(root):
    import datasets

    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["ant", "bee", "cat"]))
    files = files_of(root)
    columns = {
        "image": [{"bytes": data, "path": name} for name, data in files.items()],
        "label": [name[:3] for name in files],
    }
    return datasets.Dataset.from_dict(columns, features)


def on_disk(method):
    return lambda folder, root: (getattr(hugging_face(root), method)(folder / "data.parquet"), folder / "data.parquet")[
        1
    ]


KINDS = {
    "lmdb": lambda folder, root: write_lmdb(folder / "db", files_of(root)),
    "lmdbs": lambda folder, root: [
        write_lmdb(folder / n, {k: v for k, v in files_of(root).items() if k[0] == n}) for n in "abc"
    ],
    "tar": lambda folder, root: write_tar(
        folder / "a.tar", {f"./pets/{k}": v for k, v in reversed(files_of(root).items())}
    ),
    "zip": lambda folder, root: write_zip(folder / "a.zip", files_of(root) | {"__MACOSX/._a.jpg": b""}),
    "deflated zip": lambda folder, root: write_zip(folder / "a.zip", files_of(root), zipfile.ZIP_DEFLATED),
    "lzma zip": lambda folder, root: write_zip(folder / "a.zip", files_of(root), zipfile.ZIP_LZMA),
    "braces": write_shards,
    "glob": lambda folder, root: write_shards(folder, root).replace("{000..002}", "*"),
    "hugging face": lambda folder, root: hugging_face(root).select(range(35, -1, -1)).select(range(35, -1, -1)),
    "save_to_disk": on_disk("save_to_disk"),
    "parquet": on_disk("to_parquet"),
}
