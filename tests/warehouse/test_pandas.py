import pandas as pd
import sqlalchemy as sa


def test_a_frame_comes_back_as_it_was_written(db):
    engine = sa.create_engine(f"postgresql+psycopg://skein@127.0.0.1:{db.info.port}/skein")
    frame = pd.DataFrame(
        {
            "at": pd.to_datetime(["2024-03-01 10:00Z", "2024-03-02 11:30Z"]).as_unit("us"),
            "page": ["/", "it's"],
            "load": [0.5, None],
            "paid": [True, False],
        }
    ).rename_axis("line")
    for if_exists, copies in [("fail", 1), ("append", 2), ("replace", 1)]:
        frame.to_sql("views", engine, if_exists=if_exists)
        found = pd.read_sql_table("views", engine, index_col="line")
        pd.testing.assert_frame_equal(
            found.sort_index(), pd.concat([frame] * copies).sort_index(), check_dtype=False
        )
    assert [index["column_names"] for index in sa.inspect(engine).get_indexes("views")] == [
        ["line"]
    ]
    engine.dispose()
