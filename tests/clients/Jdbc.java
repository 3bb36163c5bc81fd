import java.math.BigDecimal;
import java.sql.*;
import java.time.Instant;
import java.util.*;

/** Queries and metadata through pgjdbc, in a JVM whose zone is not the server's. */
public class Jdbc {
    static final Timestamp SECOND_ORDER = Timestamp.from(Instant.parse("2024-03-10T02:15:00.25Z"));

    public static void main(String[] args) throws SQLException {
        Map<String, String> env = System.getenv();
        String url = "jdbc:postgresql://%s:%s/skein?sslmode=verify-full&sslrootcert=%s"
                .formatted(env.get("PGHOST"), env.get("PGPORT"), env.get("PGSSLROOTCERT"));
        try (Connection db = DriverManager.getConnection(url, "skein", env.get("PGPASSWORD"))) {
            queries(db);
            transaction(db);
            metadata(db.getMetaData());
        }
    }

    static void queries(Connection db) throws SQLException {
        PreparedStatement find =
                db.prepareStatement("SELECT ts, price FROM shop.orders WHERE ts >= ? AND price < ?");
        // After five runs the driver names the statement and asks for binary results.
        for (int run = 0; run < 8; run++) {
            find.setTimestamp(1, SECOND_ORDER);
            find.setBigDecimal(2, new BigDecimal("99.5"));
            ResultSet rows = find.executeQuery();
            rows.next();
            expect(SECOND_ORDER, rows.getTimestamp(1));
            expect(new BigDecimal("0.10"), rows.getBigDecimal(2));
            expect(8, rows.getMetaData().getPrecision(2));
            expect("numeric", rows.getMetaData().getColumnTypeName(2));
        }
        Statement endless = db.createStatement();
        endless.setQueryTimeout(1);
        try {
            endless.execute("SELECT sum(n % 7) FROM generate_series(1, 100000000000000) AS n");
            throw new AssertionError("the query ended");
        } catch (SQLException error) {
            expect("57014", error.getSQLState());
        }
    }

    static void transaction(Connection db) throws SQLException {
        db.setAutoCommit(false);
        PreparedStatement add = db.prepareStatement("INSERT INTO shop.orders (id, ts) VALUES (?, ?)");
        for (int id = 4; id <= 5; id++) {
            add.setInt(1, id);
            add.setTimestamp(2, SECOND_ORDER);
            add.addBatch();
        }
        expect("[1, 1]", Arrays.toString(add.executeBatch()));
        Statement paged = db.createStatement();
        paged.setFetchSize(2);
        expect("1 2 3 4 5", column(paged.executeQuery("SELECT id FROM shop.orders ORDER BY id"), "id"));
        db.rollback();
        db.setAutoCommit(true);
    }

    static void metadata(DatabaseMetaData meta) throws SQLException {
        expect(15, meta.getDatabaseMajorVersion());
        expect("skein", column(meta.getCatalogs(), "TABLE_CAT"));
        expect("shop", column(meta.getSchemas(null, "sh%"), "TABLE_SCHEM"));
        String[] kinds = {"TABLE", "VIEW"};
        expect("orders sales", column(meta.getTables(null, "shop", "%", kinds), "TABLE_NAME"));
        expect("int8 timestamptz varchar numeric jsonb",
                column(meta.getColumns(null, "shop", "orders", "%"), "TYPE_NAME"));
        expect("With tax", column(meta.getColumns(null, "shop", "orders", "price"), "REMARKS"));
        expect("id ts", column(meta.getPrimaryKeys(null, "shop", "orders"), "COLUMN_NAME"));
        expect("id ts", column(meta.getIndexInfo(null, "shop", "orders", true, true), "COLUMN_NAME"));
        expect("id ts", column(meta.getBestRowIdentifier(null, "shop", "orders", 0, true), "COLUMN_NAME"));
        expect("", column(meta.getImportedKeys(null, "shop", "orders"), "FK_NAME"));
        expect("", column(meta.getExportedKeys(null, "shop", "orders"), "FK_NAME"));
        expect("since", column(meta.getFunctions(null, "shop", "%"), "FUNCTION_NAME"));
        expect("", column(meta.getProcedures(null, "shop", "%"), "PROCEDURE_NAME"));
        expect("", column(meta.getUDTs(null, "shop", "%", null), "TYPE_NAME"));
        expect(true, column(meta.getFunctionColumns(null, "shop", "since", "%"), "COLUMN_NAME").contains("start"));
        expect(true, column(meta.getTablePrivileges(null, "shop", "sales"), "GRANTEE").contains("reader"));
        expect(true, column(meta.getTypeInfo(), "TYPE_NAME").contains("timestamptz"));
        expect(63, meta.getMaxColumnNameLength());
        expect(false, meta.getSQLKeywords().isEmpty());
    }

    static String column(ResultSet rows, String name) throws SQLException {
        StringJoiner values = new StringJoiner(" ");
        while (rows.next()) {
            values.add(rows.getString(name));
        }
        return values.toString();
    }

    static void expect(Object expected, Object actual) {
        if (!expected.equals(actual)) {
            throw new AssertionError("expected " + expected + " but got " + actual);
        }
    }
}
