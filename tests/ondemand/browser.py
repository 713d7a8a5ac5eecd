"""browser.py USER STEP...: signs in with Chromium, presses Connect, and prints a line a step."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from selenium.common.exceptions import StaleElementReferenceException, TimeoutException
from selenium.webdriver import ActionChains, Chrome, ChromeOptions, ChromeService, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webelement import WebElement
from selenium.webdriver.support.wait import WebDriverWait

T = TypeVar("T")


class Visit:
    def __init__(self, user: str) -> None:
        self.downloads = Path(tempfile.mkdtemp())
        options = ChromeOptions()
        for argument in ["--headless", "--no-sandbox", "--window-size=1400,1000"]:
            options.add_argument(argument)
        options.add_experimental_option("prefs", {
            "download.default_directory": str(self.downloads),
            "profile.default_content_setting_values.automatic_downloads": 1,
        })
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        self.browser = Chrome(options, ChromeService("/usr/bin/chromedriver"))
        self.browser.get("http://login/sign-in.html")
        self.find("input").send_keys(user, Keys.ENTER)
        self.find("button").click()
        self.until(lambda: len(self.browser.window_handles) == 2)
        self.tab = self.browser.window_handles[1]
        self.browser.switch_to.window(self.tab)
        self.until(lambda: "/node/" in self.browser.current_url)
        self.until(lambda: self.browser.execute_script("return document.readyState") == "complete")
        self.base = "/".join(self.browser.current_url.split("/")[:6])

    def until(self, look: Callable[[], T | None]) -> T:
        wait = WebDriverWait(self.browser, 60, 0.1, [StaleElementReferenceException])
        try:
            found = wait.until(lambda _: look())
        except TimeoutException as error:
            error.add_note(f"The page says: {[body.text for body in self.all('body')]}")
            raise
        assert found
        return found

    def all(self, selector: str) -> list[WebElement]:
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def find(self, selector: str) -> WebElement:
        return self.until(lambda: self.all(selector))[0]

    def saved(self, name: str, is_refused: Callable[[], bool]) -> str:
        """Waits for the file or for the refusal, so that a slow download cannot pass for none."""
        file = self.downloads / name
        self.until(lambda: file.exists() or is_refused())
        return "saved" if file.exists() else "no file"

    def open(self, path: str) -> None:
        # With this, Jupyter's own check for forged requests lets the request pass.
        xsrf = self.browser.get_cookie("_xsrf") or {}
        self.browser.switch_to.new_window("tab")
        self.browser.get(f"{self.base}/{path}&_xsrf={xsrf['value']}")

    def address(self, path: str, name: str) -> str:
        self.open(path)
        return self.saved(name, lambda: "403 : Forbidden" in self.browser.page_source)

    def page(self) -> str:
        return self.find("body").text

    def cell(self) -> str:
        self.until(lambda: not self.all("#jupyterlab-splash") and self.all(".jp-Launcher"))
        ActionChains(self.browser).double_click(self.find("[title^='Name: study.ipynb']")).perform()
        self.find(".jp-Notebook-ExecutionIndicator[data-status=idle]")

        def output() -> str:
            # JupyterLab drops the keys until the notebook has its kernel.
            if self.find(".jp-InputPrompt").text == "[ ]:":
                self.find(".jp-InputPrompt").click()
                keys = ActionChains(self.browser).key_down(Keys.CONTROL).send_keys(Keys.ENTER)
                keys.key_up(Keys.CONTROL).perform()
            return "".join(shown.text for shown in self.all(".jp-OutputArea-output"))

        return self.until(output)

    def button(self) -> str:
        ActionChains(self.browser).context_click(self.find("[title^='Name: button.csv']")).perform()
        self.find(".lm-Menu [data-command='filebrowser:rename']")
        buttons = self.all(".lm-Menu [data-command='filebrowser:download']")
        for button in buttons:
            button.click()
        return self.saved("button.csv", lambda: not buttons)

    def files(self) -> str:
        return self.address("files/record?download=1", "record")

    def nbconvert(self) -> str:
        return self.address("nbconvert/markdown/study.ipynb?download=true", "study.md")

    def blob(self) -> str:
        self.browser.execute_script("""
            const link = document.createElement('a');
            link.href = URL.createObjectURL(new Blob(['MARKER']));
            link.download = 'blob.txt';
            link.click();""")
        return self.saved("blob.txt", lambda: "allow-downloads" in self.log())

    def log(self) -> str:
        return str(self.browser.execute("getLog", {"type": "browser"})["value"])

    def picture(self) -> str:
        """A notebook may show it, but its scripts must not run as JupyterLab's own."""
        self.open("files/plot.svg?v=1")
        self.find("svg#plot")
        return f"origin {self.browser.execute_script('return origin')}"

    def large(self) -> str:
        """Asks for more than the limit, and waits until the proxy no longer reaches the job."""
        self.browser.execute_script("fetch(arguments[0])", f"{self.base}/api/contents/large")
        # A reply that is under way at the cut never ends.
        status = """return fetch(arguments[0], {signal: AbortSignal.timeout(2000)})
            .then(reply => reply.status, () => 0)"""
        self.until(lambda: self.browser.execute_script(status, f"{self.base}/api") == 503)
        return "cut"


if __name__ == "__main__":
    visit = Visit(sys.argv[1])
    with visit.browser:
        for step in sys.argv[2:]:
            print(getattr(visit, step)(), flush=True)
            visit.browser.switch_to.window(visit.tab)
