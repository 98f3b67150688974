use serde_json::Value;
use toolmill_testkit::Project;

/// The file of a tool that takes any arguments.
pub fn tool(rest: &str) -> String {
    format!("description: Works\nparameters: {{additionalProperties: true}}\n{rest}")
}

/// The reply of `tm test-tool`, which exits with `code`.
#[track_caller]
pub fn call(project: &Project, code: i32, name: &str, args: Value) -> Value {
    project.json(code, &["test-tool", name, "--args", &args.to_string()])
}

/// A workspace whose database `shop` has three orders. `ask` reads with any statement.
pub struct Shop {
    pub project: Project,
    pub is_postgres: bool,
}

const ORDERS: [&str; 2] = [
    "create table orders (id integer primary key, customer text not null, total integer)",
    "insert into orders values (1, 'ada', 10), (2, 'bob', 20), (3, 'ada', 30)",
];

impl Shop {
    pub fn on_sqlite() -> Self {
        let project = Project::new("databases: {shop: {url: 'sqlite:shop.db'}}\n");
        rusqlite::Connection::open(project.path("shop.db")).unwrap();
        Self::fill(project, false)
    }

    /// In a schema of its own, on the server that checks/postgres starts.
    pub fn on_postgres() -> Self {
        let project = Project::new("databases: {shop: {url: '{{ secrets.SHOP }}'}}\n");
        let schema = project
            .root()
            .file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .replace('.', "s")
            .to_lowercase();
        let url = std::env::var("TM_TEST_POSTGRES_URL").unwrap();
        let joint = if url.contains('?') { '&' } else { '?' };
        project.write(
            ".env",
            format!("SHOP={url}{joint}options=-csearch_path%3D{schema}%20-cTimeZone%3DUTC"),
        );
        let shop = Self {
            project,
            is_postgres: true,
        };
        shop.execute(&format!("create schema {schema}"));
        Self::fill(shop.project, true)
    }

    fn fill(project: Project, is_postgres: bool) -> Self {
        let project = project.with(
            "tools/ask.yaml",
            tool("sql: {database: shop, query_from: sql}"),
        );
        let shop = Self {
            project,
            is_postgres,
        };
        ORDERS.iter().for_each(|sql| drop(shop.execute(sql)));
        shop
    }

    /// Writes the tool `name`. `more` are further keys of its file.
    pub fn define(&self, name: &str, query: &str, more: &str) {
        let sql = serde_json::json!({"database": "shop", "query": query});
        self.project.write(
            &format!("tools/{name}.yaml"),
            tool(&format!("sql: {sql}\n{more}")),
        );
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) -> Value {
        self.define("execute", sql, "effect: write");
        call(&self.project, 0, "execute", serde_json::json!({}))["result"].take()
    }

    #[track_caller]
    pub fn ask(&self, code: i32, sql: &str) -> Value {
        call(&self.project, code, "ask", serde_json::json!({"sql": sql}))
    }

    #[track_caller]
    pub fn assert_unchanged(&self) {
        let sums = self.ask(0, "select count(*) as n, sum(total) as total from orders");
        assert_eq!(sums["result"], serde_json::json!([{"n": 3, "total": 60}]));
    }
}

/// Makes a test of each function for each database.
macro_rules! on_both_databases {
    ($($name:ident),* $(,)?) => {
        mod on_sqlite {
            $(#[test]
            fn $name() {
                super::$name(&crate::support::Shop::on_sqlite());
            })*
        }
        mod on_postgres {
            $(#[test]
            #[ignore = "checks/postgres runs it"]
            fn $name() {
                super::$name(&crate::support::Shop::on_postgres());
            })*
        }
    };
}
pub(crate) use on_both_databases;
