// Gives oracle_on_h2.py a JDBC connection to H2 for each socket. Each line is fields in Base64, with tabs between.
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.*;
import java.net.*;
import java.sql.*;
import java.util.*;

class Bridge {
    // A field begins with a letter for its type.
    static Object decode(String field) {
        byte[] bytes = Base64.getDecoder().decode(field.substring(1));
        String text = new String(bytes, UTF_8);
        char type = field.charAt(0);
        return type == 'n' ? null : type == 'b' ? bytes : type == 'd' ? (Object) Double.valueOf(text) : text;
    }

    static String encode(Object value) {
        if (value == null) return "\tn";
        byte[] bytes = value instanceof byte[] ? (byte[]) value : value.toString().getBytes(UTF_8);
        String type = value instanceof byte[] ? "\tb" : value instanceof Double ? "\td" : "\ts";
        return type + Base64.getEncoder().encodeToString(bytes);
    }

    static Object cell(ResultSet rows, int column) throws SQLException {
        switch (rows.getMetaData().getColumnType(column)) {
            case Types.REAL: case Types.FLOAT: case Types.DOUBLE:
                return rows.getObject(column, Double.class);
            case Types.VARBINARY: case Types.BLOB:
                return rows.getBytes(column);
            default:
                return rows.getString(column);
        }
    }

    static String run(Connection connection, String[] fields) {
        try (PreparedStatement statement = connection.prepareStatement((String) decode(fields[0]))) {
            for (int i = 1; i < fields.length; i++) statement.setObject(i, decode(fields[i]));
            if (!statement.execute()) return "count" + encode(statement.getUpdateCount());
            ResultSet rows = statement.getResultSet();
            ResultSetMetaData shape = rows.getMetaData();
            StringBuilder line = new StringBuilder("rows" + encode(shape.getColumnCount()));
            for (int i = 1; i <= shape.getColumnCount(); i++)
                line.append(encode(shape.getColumnLabel(i)) + encode(shape.getColumnTypeName(i))
                        + encode(shape.getPrecision(i)) + encode(shape.getScale(i)));
            while (rows.next())
                for (int i = 1; i <= shape.getColumnCount(); i++) line.append(encode(cell(rows, i)));
            return line.toString();
        } catch (SQLException error) {
            return "error" + encode(error.getErrorCode()) + encode(error.getMessage());
        }
    }

    static void serve(Socket link) {
        try (link; BufferedReader in = new BufferedReader(new InputStreamReader(link.getInputStream(), UTF_8));
                Connection connection = DriverManager.getConnection(in.readLine())) {
            link.setTcpNoDelay(true);
            for (String line; (line = in.readLine()) != null;)
                link.getOutputStream().write((run(connection, line.split("\t")) + "\n").getBytes(UTF_8));
        } catch (IOException | SQLException error) {
            error.printStackTrace();
        }
    }

    public static void main(String[] arguments) throws IOException {
        try (ServerSocket listener = new ServerSocket(0, 50, InetAddress.getLoopbackAddress())) {
            System.out.println(listener.getLocalPort());
            while (true) {
                Socket link = listener.accept();
                new Thread(() -> serve(link)).start();
            }
        }
    }
}
