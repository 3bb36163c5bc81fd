"""The project in shop/, built twice with the source changed in between."""

import os
import subprocess
import sys
from pathlib import Path


def test_a_second_build_takes_in_the_changes(db, tmp_path):
    def build():
        project, dbt = Path(__file__).with_name("shop"), Path(sys.executable).with_name("dbt")
        settings = {
            "SKEIN_PORT": str(db.info.port),
            "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
            "DBT_TARGET_PATH": str(tmp_path / "target"),
            "DBT_LOG_PATH": str(tmp_path / "logs"),
        }
        subprocess.run([dbt, "build"], cwd=project, env=os.environ | settings, check=True)
        return db.execute("SELECT day::text, total FROM shop.daily ORDER BY 1").fetchall()

    db.execute("""
        CREATE TABLE orders (id int, ts timestamptz, total int);
        INSERT INTO orders VALUES (1, '2024-03-01 10:00Z', 5), (2, '2024-03-02 10:00Z', 7)""")
    assert build() == [("2024-03-01", 5), ("2024-03-02", 7)]
    db.execute("""
        UPDATE orders SET total = 8 WHERE id = 2;
        INSERT INTO orders VALUES (3, '2024-03-03 10:00Z', 1), (4, '2024-03-03 11:00Z', 0)""")
    assert build() == [("2024-03-01", 5), ("2024-03-02", 8), ("2024-03-03", 1)]
    days = "SELECT count(day) FROM skein.partitions WHERE table_name = 'shop.sales'"
    assert db.execute(days).fetchall() == [(3,)]
