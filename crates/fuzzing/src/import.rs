//! OpenAPI documents and curl commands. Whatever import writes, the workspace must be able to read.

use tempfile::TempDir;
use toolmill_import::{Plan, Settings, VariablesInUse, curl, openapi};
use toolmill_workspace::{Variables, Workspace, decode_text, is_tool_name, parse_data};

pub(crate) fn check_openapi(input: &[u8]) -> bool {
    check(|settings, in_use| {
        let root = parse_data("api.yaml", &decode_text(input).ok()?).ok()?;
        let mut read = |_: &str| Err("is not there".to_owned());
        let document = openapi::Document::new(root, "api.yaml", &mut read).ok()?;
        let planned = openapi::plan(&document, None, &Default::default(), settings, in_use);
        Some(planned.ok()?.0)
    })
}

pub(crate) fn check_curl(input: &[u8]) -> bool {
    check(|settings, in_use| {
        let words = curl::split(&decode_text(input).ok()?).ok()?;
        curl::plan(&words, &Default::default(), settings, in_use).ok()
    })
}

fn check(import: impl Fn(&Settings, &VariablesInUse<'_>) -> Option<Plan>) -> bool {
    let mut settings = Settings::read("tm.yaml", String::new()).unwrap();
    let in_use = VariablesInUse {
        variables: &Variables::default(),
        readings: Vec::new(),
    };
    let Some(plan) = import(&settings, &in_use).filter(|it| !it.tools.is_empty()) else {
        return false;
    };
    for (name, service) in &plan.services {
        settings.add_service(name, service).unwrap();
    }
    let folder = TempDir::new().unwrap();
    let root = folder.path();
    std::fs::create_dir(root.join("tools")).unwrap();
    std::fs::write(root.join("tm.yaml"), settings.text()).unwrap();
    for tool in &plan.tools {
        assert!(is_tool_name(&tool.name), "{}", tool.name);
        let path = root.join(format!("tools/{}.yaml", tool.name));
        assert!(!path.exists(), "two tools are named {}", tool.name);
        std::fs::write(path, &tool.text).unwrap();
    }
    let workspace = Workspace::open(root, None).unwrap();
    for name in plan.services.keys() {
        if let Err(error) = workspace.settings().service(name) {
            panic!("{error}\n{}", settings.text());
        }
    }
    for tool in &plan.tools {
        if let Err(error) = workspace.tool(&tool.name) {
            panic!("{error}\n{}", tool.text);
        }
    }
    true
}
