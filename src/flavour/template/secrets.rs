//! The helper by which a template reads a variable of `secret_environment`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use handlebars::{
    Context, Handlebars, Helper, HelperDef, RenderContext, RenderError, RenderErrorReason, ScopedJson,
};

/// Clones share the record of its use.
#[derive(Clone, Default)]
pub struct SecretEnv {
    variables: Arc<[(String, String)]>,
    was_read: Arc<AtomicBool>,
}

impl SecretEnv {
    pub fn new(variables: Arc<[(String, String)]>) -> Self {
        Self { variables, was_read: Arc::default() }
    }

    pub fn was_read(&self) -> bool {
        self.was_read.load(Relaxed)
    }
}

impl HelperDef for SecretEnv {
    fn call_inner<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        _: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
    ) -> Result<ScopedJson<'rc>, RenderError> {
        let name =
            helper.param(0).filter(|_| helper.params().len() == 1).and_then(|name| name.value().as_str());
        let name =
            name.ok_or_else(|| RenderErrorReason::Other("secret_env takes one name, in quotes".into()))?;
        let Some((_, value)) = self.variables.iter().find(|(known, _)| known == name) else {
            return Err(RenderErrorReason::Other(format!("{name:?} is not in secret_environment")).into());
        };
        self.was_read.store(true, Relaxed);
        Ok(ScopedJson::Derived(value.as_str().into()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::flavour::template::Renderer;

    #[test]
    fn a_secret_is_read_by_its_name_and_can_be_quoted() {
        let mut renderer = Renderer::new(&[("KEY".into(), "a\"b".into())]);
        let mut render = |source| renderer.render(source, &json!({})).map(|it| (it.text, it.has_secret));
        let both = r#"{{secret_env "KEY"}} {{json (secret_env "KEY")}}"#;
        assert_eq!(render(both).unwrap(), (r#"a"b "a\"b""#.into(), true));
        assert_eq!(render("plain").unwrap(), ("plain".into(), false));
        let error = render(r#"{{secret_env "HOME"}}"#).unwrap_err().to_string();
        assert_eq!(error, r#"line 1: "HOME" is not in secret_environment"#);
    }
}
